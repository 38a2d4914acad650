"""Metrics of your own. Every report has those that are watched, or that a problem lists:

t2t-trainer --t2t_usr_dir=examples/own_metric --generate_data --data_dir=data --output_dir=run \\
    --problem=algorithmic_reverse_binary40_test --model=transformer \\
    --hparams_set=transformer_tiny --local_eval_frequency=100 \\
    --eval_early_stopping_metric=worst_id_loss --eval_early_stopping_steps=300
"""

from t2t_lite.evaluation.metrics import Metric
from t2t_lite.utils import registry


@registry.register_metric
def first_id_accuracy(example):
    """The share of examples that start right. A function returns a sum and its weight."""
    return example.predictions[0] == example.targets[0], 1


@registry.register_metric
class WorstIdLoss(Metric):
    """The mean loss of each example's hardest id. A class can say more about itself."""

    lower_is_better = True

    def measure(self, example):
        return -example.log_probabilities.min(), 1
