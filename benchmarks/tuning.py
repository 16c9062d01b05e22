"""The gain from tuning, the probe's agreement with a network, and the effect of pruning."""

from collections import defaultdict
from statistics import fmean

import numpy as np
from scipy.stats import spearmanr

from benchmarks.harness import DATASET_DIRECTORIES, BenchmarkContext
from benchmarks.markdown import print_row
from benchmarks.models import predict_labels, train_classifier
from millitune import Pipeline
from pipelines.data.splits import make_validation_folds
from pipelines.simulation.perturbations import TUNING, Perturber, Stress

STUDY_SEQUENCES = (("dbscan", "kalman --sampler gp"), ("segments", "dbscan", "kalman --sampler gp", "gate"))
FULL_PIPELINE_KEYS = (("ds+hg+km", "none"), ("ds+hg+km", "bystander"))
RANDOM_CONFIG_COUNT = 30
MAX_TRAINING_WINDOWS = 1600
MAX_TEST_WINDOWS = 600
COMBINATIONS = ("ds", "ds+hg+km", "static+ds+hg+km", "ds+hg+km+zone", "ds+hg+km+zone+rivals", "crop", "km", "thin")


def _score_probe(context: BenchmarkContext, options: str) -> dict[tuple[str, str], float]:
    """Return the accuracies of the probe's ablation in percent, by stages and stress."""
    document = context.run_command(f"ablate --models probe --stress bystander {options}").parse_json()
    return {(interval["stages"], interval["stress"]): 100 * interval["mean"] for interval in document["intervals"]}


def benchmark_step_studies(context: BenchmarkContext) -> None:
    """Compare each row after the step studies with the same row under the paper's values."""
    gains = []
    for dataset_name in DATASET_DIRECTORIES:
        options = f"{context.format_data_option(dataset_name)} --out steps-{dataset_name} --json"
        context.remove_output(f"steps-{dataset_name}/configs")
        paper_scores = _score_probe(context, f"{options} --config paper")
        for studies in STUDY_SEQUENCES:
            for study in studies:
                context.run_command(f"tune {study} {options}")
            tuned_scores = _score_probe(context, options)
            changes = {key: score - paper_scores[key] for key, score in tuned_scores.items()}
            worst_key, worst_change = min(changes.items(), key=lambda item: item[1])
            cells = [f"{scores[key]:.1f}" for scores in (paper_scores, tuned_scores) for key in FULL_PIPELINE_KEYS]
            print_row(dataset_name, len(studies), *cells, f"{worst_change:+.1f} {worst_key}")
        gains.append(fmean(changes[key] for key in FULL_PIPELINE_KEYS))
    print(f"`ds+hg+km` gains {fmean(gains):.1f} percentage points")


def _sample_pipeline(rng: np.random.Generator, combination: str) -> Pipeline:
    """Draw each numeric parameter of `combination` from its search range."""
    values = {"thin.share": rng.uniform(0.02, 0.5)}
    for name, parameter in Pipeline.of(combination).stages.parameters.items():
        if parameter.search and not parameter.choices:
            low, high = parameter.search
            value = np.exp(rng.uniform(np.log(low), np.log(high))) if parameter.log else rng.uniform(low, high)
            values[name] = round(value) if parameter.is_integer else value
    return Pipeline.of(combination, values)


def benchmark_probe_agreement(context: BenchmarkContext) -> None:
    """Print Spearman's correlation of the probe with `temporal` over random configs, within fold 0's training set.

    Even configs are scored without stress, and odd ones with a bystander. The columns are all, even and odd configs.
    """
    for dataset_name in DATASET_DIRECTORIES:
        fold = make_validation_folds(context.create_workspace(dataset_name).partition.folds[0].training_set)[0]
        training_set = fold.training_set.subsample(MAX_TRAINING_WINDOWS)
        test_set = fold.test_set.subsample(MAX_TEST_WINDOWS)
        perturbed_windows = Perturber(test_set).perturb(Stress.parse("bystander"), np.arange(len(test_set)), 0, TUNING)
        rng = np.random.default_rng(0)
        accuracies = defaultdict(list)
        for index in range(RANDOM_CONFIG_COUNT):
            pipeline = _sample_pipeline(rng, COMBINATIONS[index // 2 % len(COMBINATIONS)]).fitted(training_set)
            test_windows = perturbed_windows if index % 2 else test_set.windows
            for model_name in ("probe", "temporal"):
                classifier = train_classifier(model_name, pipeline, training_set)
                predicted_labels = predict_labels(classifier, pipeline, test_windows)
                accuracies[model_name].append(np.mean(predicted_labels == test_set.labels))
        correlations = [
            spearmanr(accuracies["probe"][subset], accuracies["temporal"][subset]).statistic
            for subset in (slice(None), slice(0, None, 2), slice(1, None, 2))
        ]
        print_row(dataset_name, *(f"{correlation:.2f}" for correlation in correlations))


def benchmark_pruning(context: BenchmarkContext) -> None:
    """Run `tune model` with and without its pruner, on the two far distances of mTransSee."""
    options = f"{context.format_data_option('mTransSee')} --only distance=3.6m,4.8m --out pruning --json"
    for pruner in ("none", "percentile"):
        context.remove_output("pruning")
        measurement = context.run_command(f"tune model --pruner {pruner} {options}")
        document = measurement.parse_json()
        baseline_score = document["paper"]["value"]
        best_score = max(trial["value"] for trial in document["history"])
        print_row(
            pruner, f"{measurement.seconds:.0f} s", document["pruned"], f"{baseline_score:.1%}", f"{best_score:.1%}"
        )
