"""Additions to synthetic ablation results."""

from copy import replace

from studies.ablation.result import FinalPipeline, SuspectLabel

CONFIG_PATH = "/home/user/experiments/radar/runs/configs/gym-0123456789abcdef/tuned-on-all-the-data.toml"


def with_final_pipeline(result, stages):
    final_pipeline = FinalPipeline(
        stages=stages,
        combination="ds+hg",
        values={"dbscan.eps": 0.123456789, "dbscan.min_samples": 7},
        is_tuned=True,
        window=24,
        stride=6,
        config_path=CONFIG_PATH,
        settings={"probe": {"probe.shrinkage": 0.25}},
    )
    return replace(result, final_pipeline=final_pipeline)


def with_suspects(result, count, directory="session"):
    suspects = [
        SuspectLabel(
            recording=f"{directory}/suspect{number:04}.csv",
            first_frame=10,
            last_frame=90,
            label=result.data.classes[0],
            predicted=result.data.classes[1],
            sample_count=17,
            fraction=0.85,
            confidence=0.9,
            tested_count=20,
            frame_ranges=[[10, 40], [60, 90]],
        )
        for number in range(count)
    ]
    return replace(result, suspect_labels=suspects)
