"""An optimizer and a learning-rate factor of your own. They work with any model and set:

t2t-trainer --t2t_usr_dir=examples/own_optimizer --generate_data --data_dir=data --output_dir=run \\
    --problem=algorithmic_reverse_binary40_test --model=transformer \\
    --hparams_set=transformer_tiny --train_steps=500 --hp_optimizer=lion \\
    --hparams='learning_rate_schedule=constant*halving,learning_rate_constant=3e-4'
"""

import tensorflow as tf

from t2t_lite.training.optimizers import Optimizer
from t2t_lite.utils import registry


@registry.register_optimizer
class Lion(Optimizer):
    """Steps by the sign of a blend of momentum and gradient (Chen et al., arXiv 2302.06675)."""

    slots = {"momentum": 0.0}
    own_hparams = {"optimizer_lion_beta1": 0.9, "optimizer_lion_beta2": 0.99}

    def update(self, weight, gradient, slots, rate, step):
        beta1, beta2 = self.hparams.optimizer_lion_beta1, self.hparams.optimizer_lion_beta2
        momentum = slots["momentum"]
        weight.assign_sub(rate * tf.sign(beta1 * momentum + (1 - beta1) * gradient))
        momentum.assign(beta2 * momentum + (1 - beta2) * gradient)


@registry.register_schedule
def halving(step, last_step, hparams):
    """Halves the rate after each learning_rate_decay_steps."""
    return 0.5 ** (step // hparams.learning_rate_decay_steps)
