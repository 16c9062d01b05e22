"""Synthetic ablation results with known effects."""

import copy
from collections import Counter
from itertools import product

import numpy as np
from hypothesis import strategies as st

from studies.ablation.result import (
    AblationResult,
    Audit,
    Cell,
    DataDescription,
    Failure,
    FoldRecord,
    SplitDescription,
    StudyHistory,
    TrainingSettings,
)

PAPER_ROWS = ("none", "km", "ds", "hg", "hg+km", "ds+hg", "ds+km", "ds+hg+km")
SIX_MODELS = ("probe", "dgcnn", "pointformer", "pointnet2", "pointmlp", "temporal")
PRECISE = {"spread": 0.0005, "windows": (50_000, 60_000)}
"""Options of `make_result` that give very narrow intervals."""
WINDOW = 20
STRIDE = 4


def make_result(
    gains=None,
    *,
    models=("probe",),
    stresses=("none",),
    subjects=4,
    recordings=10,
    classes=10,
    seeds=1,
    windows=(100, 300),
    spread=0.02,
    seed_deviation=0.0,
    folds=None,
    random_seed=0,
    offsets=None,
    imbalance=1,
    **fields,
):
    """Return a result in which a row's true accuracy is 0.7 plus its gain, and its cost rises with its index.

    Subjects and recordings differ in their base accuracy, and by `spread` in each row's gain. Each training adds
    noise of `seed_deviation` to all subjects of its fold. By default there is one fold for each subject.
    `recordings` is per subject, `windows` is the range of a recording's sample count, and `fields` replace fields of
    the result. `offsets` adds to the accuracy by (row, model, stress), and `imbalance` divides the sample counts of
    the first class.
    """
    gains = dict.fromkeys(PAPER_ROWS, 0.0) if gains is None else gains
    fold_count = folds or subjects
    rng = np.random.default_rng(random_seed)

    def draw_offsets(subject_count, subject_deviation, recording_deviation):
        subject_offsets = rng.normal(0, subject_deviation if subjects > 1 else 0, subject_count)
        return subject_offsets.repeat(recordings) + rng.normal(0, recording_deviation, subject_count * recordings)

    cells = []
    for fold, tested_subjects in enumerate(np.array_split(np.arange(subjects), fold_count)):
        sample_counts = rng.integers(*windows, len(tested_subjects) * recordings)
        sample_counts[::classes] //= imbalance
        base_accuracies = 0.7 + draw_offsets(len(tested_subjects), 0.03, 0.04)
        for row_index, (stages, gain) in enumerate(gains.items()):
            accuracies = base_accuracies + gain + draw_offsets(len(tested_subjects), spread, spread)
            for stress, model, seed in product(stresses, models, range(seeds)):
                noise = rng.normal(0, seed_deviation) if seed_deviation else 0
                noise += offsets.get((stages, model, stress), 0) if offsets else 0
                correct_counts = rng.binomial(sample_counts, (accuracies + noise).clip(0, 1))
                accuracy = float(correct_counts.sum() / sample_counts.sum())
                cell = Cell(
                    stages=stages,
                    model=model,
                    stress=stress,
                    fold=fold,
                    seed=seed,
                    window=WINDOW,
                    stride=STRIDE,
                    accuracy=accuracy,
                    macro_f1=accuracy,
                    test_windows=int(sample_counts.sum()),
                    empty_windows=0,
                    points_kept=1 - row_index / 20,
                    ms_per_window=0.013 * row_index**2,
                    points_digest=f"{stages} {fold}",
                    model_key="key",
                    config={"dbscan.eps": 0.4, "dbscan.min_samples": 6 + fold},
                    counts=_build_counts(int(tested_subjects[0]) * recordings, correct_counts, sample_counts, classes),
                )
                cells.append(cell)
    result = AblationResult(
        data=DataDescription(
            name="gym",
            is_simulated=False,
            classes=[f"action {label}" for label in range(classes)],
            recordings=[f"take {number}" for number in range(subjects * recordings)],
            subjects=[f"s{subject}" for subject in range(subjects) for _ in range(recordings)],
        ),
        split=SplitDescription(kind="subject"),
        folds=[
            FoldRecord(held_out=f"subject s{number}", number=number, window=WINDOW, stride=STRIDE)
            for number in range(fold_count)
        ],
        training=TrainingSettings(
            config_source="the paper's values", size="small", features=["x", "y", "z"], recipe="quick"
        ),
        cells=cells,
        audit=Audit(0, 0, 0.7, 0.99),
        histories=[StudyHistory("dbscan on gym", "accuracy", True, 0, [0.6, 0.5, 0.7, 0.65])],
        commands=["ablate --data gym"],
        versions={"millitune": "0.1.0"},
    )
    return copy.replace(result, **fields)


def _build_counts(first_recording, correct_counts, sample_counts, class_count):
    """Give each recording one class, which is confused only with the next class."""
    entries = []
    for index, (correct, total) in enumerate(zip(correct_counts.tolist(), sample_counts.tolist(), strict=True)):
        label = index % class_count
        entries.append([first_recording + index, label, label, correct])
        entries.append([first_recording + index, label, (label + 1) % class_count, total - correct])
    return [entry for entry in entries if entry[-1]]


def replace_data(result, **fields):
    return copy.replace(result, data=copy.replace(result.data, **fields))


def replace_split(result, **fields):
    return copy.replace(result, split=copy.replace(result.split, **fields))


def replace_training(result, **fields):
    return copy.replace(result, training=copy.replace(result.training, **fields))


def replace_folds(result, **fields):
    return copy.replace(result, folds=[copy.replace(fold, **fields) for fold in result.folds])


def with_duplicate_row(result, original, duplicate, stresses=None):
    """Give `duplicate` the points and scores of `original`, at a higher cost, under `stresses` or under all."""

    def is_affected(cell, stages):
        return cell.stages == stages and (stresses is None or cell.stress in stresses)

    other_cells = [cell for cell in result.cells if not is_affected(cell, duplicate)]
    cells = [
        copy.replace(cell, stages=duplicate, ms_per_window=9.0) for cell in result.cells if is_affected(cell, original)
    ]
    return copy.replace(result, cells=other_cells + cells)


def with_predictions(result, predict):
    """Replace every cell's counts. `predict(cell, recording, label, sample_count)` returns the correct count."""
    cells = []
    for cell in result.cells:
        sample_counts = Counter()
        for recording, label, _, count in cell.counts:
            sample_counts[recording, label] += count
        entries = []
        for (recording, label), count in sample_counts.items():
            correct_count = int(predict(cell, recording, label, count))
            entries.append([recording, label, label, correct_count])
            entries.append([recording, label, (label + 1) % len(result.data.classes), count - correct_count])
        accuracy = sum(entry[3] for entry in entries[::2]) / sample_counts.total()
        cells.append(copy.replace(cell, accuracy=accuracy, counts=[entry for entry in entries if entry[3]]))
    return copy.replace(result, cells=cells)


def with_failures(result, has_failed):
    """Turn the cells that satisfy `has_failed` into failures."""
    failures = [
        Failure(cell.stages, cell.model, cell.stress, cell.fold, cell.seed, "out of memory")
        for cell in result.cells
        if has_failed(cell)
    ]
    return copy.replace(result, cells=[cell for cell in result.cells if not has_failed(cell)], failures=failures)


@st.composite
def random_results(draw):
    """Generate results with several models and stresses, identical rows, failed cells and imbalanced classes."""
    rows = ["none", "ds", "km", "ds+hg", "best"][: draw(st.sampled_from([5, 5, 4, 3, 3, 2, 1]))]
    if len(rows) > 1 and draw(st.sampled_from([False] * 9 + [True])):
        rows.remove("none")
    models = SIX_MODELS[: draw(st.integers(1, 3))]
    stresses = ("none", "bystander", "clutter")[: draw(st.integers(1, 3))]
    random_seed = draw(st.integers(0, 10**6))
    rng = np.random.default_rng(random_seed)
    gains = [0, 0, 0, 0, 0.005, 0.005, 0.03, 0.03, 0.1, 0.1, 0.2, -0.02, -0.02, -0.05, -0.62]
    gain_by_stress = {key: rng.choice(gains) for key in product(rows, stresses)}
    gain_by_model = {key: rng.choice([0, 0, 0, 0.05, -0.05]) for key in product(rows, models)}
    result = make_result(
        dict.fromkeys(rows, 0),
        models=models,
        stresses=stresses,
        subjects=draw(st.sampled_from([1, 3, 5])),
        recordings=6,
        classes=6,
        windows=(2_000, 3_000),
        spread=draw(st.sampled_from([0.001, 0.01, 0.03])),
        random_seed=random_seed,
        offsets={
            (row, model, stress): gain_by_stress[row, stress] + gain_by_model[row, model]
            for row, model, stress in product(rows, models, stresses)
        },
        imbalance=draw(st.sampled_from([1, 1, 20])),
    )
    if len(rows) > 1 and draw(st.booleans()):
        original, duplicate, *_ = draw(st.permutations(rows))
        result = with_duplicate_row(result, original, duplicate, draw(st.sampled_from([None, ["none"]])))
    cells = [copy.replace(cell, combination="hg+km" if cell.stages == "best" else cell.stages) for cell in result.cells]
    # The first cell never fails, since a result has at least one.
    failed_indices = rng.integers(1, len(cells) + 1, draw(st.integers(0, 3)))
    failed_ids = {id(cell) for index, cell in enumerate(cells) if index in failed_indices}
    return with_failures(copy.replace(result, cells=cells), lambda cell: id(cell) in failed_ids)
