from pyarrow import parquet

from studies.deployment.apply import ApplyRequest, apply


def test_apply_writes_parquet_in_the_output_directory_by_default(workspace, small):
    result = apply(workspace, ApplyRequest(stages="ds", fixed={"dbscan.eps": 0.2}))
    assert result.path == str(workspace.out / "cleaned" / f"{workspace.slug}.parquet")
    assert len(parquet.read_table(result.path)) == round(result.kept_fraction * len(small.points))
    assert result.stages == "ds"
    assert "dbscan.eps=0.2" in result.config_source
    expected_keys = {"data", "simulated", "stages", "windows", "points_kept", "path", "config_source"}
    assert result.to_document().keys() == expected_keys
