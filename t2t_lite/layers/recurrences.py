"""The Universal Transformer's ways of repeating one transformation in depth.

Each takes `prepare(x, step)`, which adds the signals, and `transform(x)`, the shared layers.
Steps are unrolled, so that each has its own decoding cache.
"""

from collections.abc import Callable

from t2t_lite.layers import probes
from t2t_lite.layers.base import BaseLayer
from t2t_lite.layers.basics import Dense
from t2t_lite.layers.depth_signals import DepthTable
from t2t_lite.layers.transformer_block import BlockConfig, StackOutput, View
from t2t_lite.utils.tf_import import tf

Prepare = Callable[[tf.Tensor, int], tf.Tensor]
Transform = Callable[[tf.Tensor], tf.Tensor]


class Recurrence(BaseLayer):
    """The basic one: each step's output is the next one's input."""

    looks_ahead = False

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def call(self, x: tf.Tensor, prepare: Prepare, transform: Transform, view: View) -> StackOutput:
        for step in range(self.steps):
            x = transform(prepare(x, step))
        return StackOutput(x)


class Highway(Recurrence):
    """Gates mix each step's output with its input, or with the first input if `skip`."""

    def __init__(
        self, steps: int, config: BlockConfig, skip: bool, bias: float, coupled: bool
    ) -> None:
        super().__init__(steps)
        self.skip = skip
        self.before = config.steps(config.before)
        self.transform_gate = Dense(config.size, config.size, bias)
        self.carry_gate = None if coupled else Dense(config.size, config.size, -bias)

    def call(self, x: tf.Tensor, prepare: Prepare, transform: Transform, view: View) -> StackOutput:
        first = x
        for step in range(self.steps):
            gate_input = self.before(x)
            gate = tf.sigmoid(self.transform_gate(gate_input))
            carry = tf.sigmoid(self.carry_gate(gate_input)) if self.carry_gate else 1 - gate
            x = carry * (first if self.skip else x) + gate * transform(prepare(x, step))
        return StackOutput(x)


class DepthwiseAttention(Recurrence):
    """Each step reads a weighted mean of the input and of all earlier steps' outputs."""

    def __init__(self, steps: int, size: int, embed_depth: bool, per_channel: bool) -> None:
        super().__init__(steps)
        self.depths = DepthTable(steps, size) if embed_depth else None
        self.score = Dense(size, size if per_channel else 1)

    def call(self, x: tf.Tensor, prepare: Prepare, transform: Transform, view: View) -> StackOutput:
        states, scores = [], []
        for step in range(self.steps):
            states.append(x + self.depths(step, x.dtype) if self.depths else x)
            scores.append(self.score(states[-1]))
            weights = tf.nn.softmax(tf.stack(scores), axis=0)  # [steps so far, batch, length, .]
            x = transform(prepare(tf.reduce_sum(weights * tf.stack(states), 0), step))
        return StackOutput(x)


class GatedRecurrence(Recurrence):
    """A GRU is the transition."""

    def __init__(self, steps: int, config: BlockConfig) -> None:
        super().__init__(steps)
        self.before, self.after = config.steps(config.before), config.steps(config.before)
        self.update_gate = Dense(2 * config.size, config.size, bias=1.0)
        self.reset_gate = Dense(2 * config.size, config.size, bias=1.0)
        self.candidate = Dense(2 * config.size, config.size)

    def call(self, x: tf.Tensor, prepare: Prepare, transform: Transform, view: View) -> StackOutput:
        for step in range(self.steps):
            seen = self.before(transform(prepare(x, step)))
            update = tf.sigmoid(self.update_gate(seen, x))
            candidate = tf.tanh(self.candidate(seen, x * tf.sigmoid(self.reset_gate(seen, x))))
            x = self.after(seen + update * (candidate - seen))
        return StackOutput(x)


class MemoryRecurrence(Recurrence):
    """An LSTM is the transition."""

    def __init__(
        self, steps: int, config: BlockConfig, forget_bias: float, returns_memory: bool
    ) -> None:
        super().__init__(steps)
        self.forget_bias, self.returns_memory = forget_bias, returns_memory
        self.before, self.after = config.steps(config.before), config.steps(config.before)
        self.input_gate, self.forget_gate, self.output_gate, self.candidate = (
            Dense(2 * config.size, config.size) for _ in range(4)
        )

    def call(self, x: tf.Tensor, prepare: Prepare, transform: Transform, view: View) -> StackOutput:
        memory = tf.zeros_like(x)
        for step in range(self.steps):
            both = tf.concat([self.before(transform(prepare(x, step))), x], -1)
            memory *= tf.sigmoid(self.forget_gate(both) + self.forget_bias)
            memory += tf.sigmoid(self.input_gate(both)) * tf.tanh(self.candidate(both))
            x = self.after(tf.tanh(memory) * tf.sigmoid(self.output_gate(both)))
        return StackOutput(memory if self.returns_memory else x)


class AdaptiveRecurrence(Recurrence):
    """Adaptive computation time (Graves, 2016): a position, or a whole example, learns to halt.

    A halted position's output is fixed, but its state is still transformed, because the
    positions that go on attend to it.
    """

    def __init__(self, steps: int, size: int, whole: bool, epsilon: float, bias: float) -> None:
        super().__init__(steps)
        self.whole = self.looks_ahead = whole
        self.threshold = 1 - epsilon
        self.halting = Dense(size, 1, bias)

    def call(self, x: tf.Tensor, prepare: Prepare, transform: Transform, view: View) -> StackOutput:
        output = tf.zeros_like(x)
        spent = ponder_time = remainder = tf.zeros(tf.shape(x)[:2])  # [batch, length]
        running = tf.ones_like(spent)
        share = 1 / view.layout.example_lengths() if self.whole else 1.0
        for step in range(self.steps):
            x = prepare(x, step)
            wish = tf.sigmoid(tf.cast(self.halting(x)[..., 0], tf.float32))
            if self.whole:
                wish = view.layout.example_sum(wish) * share
            ponder_time += running
            halts = running * tf.cast(spent + wish > self.threshold, tf.float32)
            running -= halts
            last_part = halts * (1 - spent)
            remainder += last_part
            spent += running * wish
            x = transform(x)
            output += tf.cast(running * wish + last_part, x.dtype)[..., None] * (x - output)
        probes.record(f"{view.name}_ponder", ponder_time)
        weights = tf.cast(view.layout.mask, tf.float32) * share
        cost = tf.reduce_sum(weights * (ponder_time + remainder))
        return StackOutput(output, (cost, tf.reduce_sum(weights)))
