import json

import pytest
from PIL import Image

from tests.tiny_nets import write_affine_net, write_recurrent_net
from tests.viewing import write_boxes
from viewer.benchmark import lower_bounds, painting
from viewer.benchmark.report import format_table
from viewer.cli.bench import main


def test_the_speed_benchmark_reports_every_stage_and_method(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(lower_bounds, "_COPY_BYTES", 1 << 20)
    first_net = write_recurrent_net(tmp_path / "first.onnx")
    second_net = write_affine_net(tmp_path / "second.onnx", (1, 0, 0))
    options = [*write_boxes(tmp_path / "room.glb"), "--style", first_net, "--style", second_net, "--eye-size", "64x64"]
    options += ["--frames", "8", "--switches", "1", "--backend", "cpu", "--json", "--plot", tmp_path / "new/plot.png"]
    assert main(["speed", *map(str, options)]) == 0
    tables = json.loads(capsys.readouterr().out)
    assert [row["method"] for row in tables["totals"]] == ["styled", "unstyled", "baseline", "plain session.run"]
    bounded_stages = {row["stage"] for row in tables["stages"] if row.get("floor ms")}
    assert bounded_stages == {"canvas", "recall", "scale", "net", "unscale", "merge", "fade", "eyes"}
    assert "net" not in {row["stage"] for row in tables["stages"] if row["method"] == "unstyled"}
    assert Image.open(tmp_path / "new/plot.png").width > 500


@pytest.mark.parametrize(
    ("plot", "expected_message"), [("mine.jpg", "--overwrite"), ("mine.jpg/a.png", "directory"), ("a.x", ".svg")]
)
def test_an_invalid_plot_path_is_rejected_before_measuring(tmp_path, capsys, plot, expected_message):
    (tmp_path / "mine.jpg").write_bytes(b"precious")
    assert main(["speed", "--scene", "missing", "--plot", str(tmp_path / plot)]) == 1
    assert expected_message in capsys.readouterr().err


def test_the_net_benchmark_compares_each_style_with_the_baseline(tmp_path, capsys):
    first_net, second_net = (write_affine_net(tmp_path / f"{name}.onnx", (1, 1, 1)) for name in ("first", "second"))
    options = ["--baseline", first_net, "--style", second_net, "--eye-size", "64x64", "--frames", 2]
    assert main(["net", "--json", *map(str, options)]) == 0
    assert [(row["net"], row["size"]) for row in json.loads(capsys.readouterr().out)["nets"]] == [
        ("first", "64x64"),
        ("second", "64x64"),
    ]


def test_a_table_aligns_rows_with_different_columns():
    assert format_table([{"a": 1.234}, {"a": 250.0, "bb": "x"}]).splitlines() == [
        "| a    | bb |",
        "| ---- | -- |",
        "| 1.23 |    |",
        "| 250  | x  |",
    ]


def test_the_painting_benchmark_compares_its_cases(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(painting, "STROKE_COUNT", 20)
    styles = [
        argument
        for index in range(4)
        for argument in ("--style", write_affine_net(tmp_path / f"{index}.onnx", (1, index / 4, 0)))
    ]
    options = [*write_boxes(tmp_path / "room.glb"), *styles, "--backend", "cpu", "--eye-size", "48x52", "--frames", 2]
    assert main(["painting", "--json", *map(str, options)]) == 0
    rows = json.loads(capsys.readouterr().out)["painting"]
    assert len(rows) == 5 and all(0 < row["eyes ms"] < row["frame ms"] for row in rows)
    assert rows[1]["/ one style"] == pytest.approx(rows[1]["frame ms"] / rows[0]["frame ms"])
    assert rows[3]["/ no strokes"] == pytest.approx(rows[3]["frame ms"] / rows[2]["frame ms"])


def test_the_paced_benchmark_counts_late_frames_and_profiles_the_render_thread(tmp_path, capsys):
    options = [*write_boxes(tmp_path / "room.glb"), "--style", write_affine_net(tmp_path / "net.onnx", (1, 0, 0))]
    options += ["--backend", "cpu", "--eye-size", "200x200", "--seconds", 0.3, "--refresh-hz", 1000, "--profile"]
    assert main(["paced", "--json", *map(str, options)]) == 0
    tables = json.loads(capsys.readouterr().out)
    steady_row = tables["frames"][-1]
    assert "frames a job" in steady_row["phase"]
    assert (steady_row["late"] > 0) == (steady_row["worst ms"] > 1)
    assert "eyes ms" in tables["stages"][-1]
    assert len(tables["profile"]) == 20
