from mlflow.entities import Metric, Param

from qsweep.pipeline.tracking import bulk
from tests.tracking.stores import add_empty_store, client_of


def test_direct_inserts_read_back_like_mlflows_own(tmp_path):
    add_empty_store(tmp_path)
    client = client_of(tmp_path)
    direct, plain = (client.create_run("0").info.run_id for _ in range(2))
    batches = [
        ([Metric("loss", 0.1, 5, 20), Metric("loss", -3e300, 6, 10)], [Param("é", "1e-3")]),
        ([Metric("loss", 7.0, 7, 15), Metric("q", 1.0, 7, 0), Metric("q", 0.5, 8, 1)], []),
    ]
    for metrics, params in batches:
        assert bulk.insert(tmp_path / "mlflow.db", direct, metrics, params)
        client.log_batch(plain, metrics, params)

    def read(run_id):
        data = client.get_run(run_id).data
        points = [point for key in data.metrics for point in client.get_metric_history(run_id, key)]
        return (
            data.metrics,
            data.params,
            sorted((p.key, p.step, p.timestamp, p.value) for p in points),
        )

    assert read(direct) == read(plain)
