import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from liteemg.common.errors import InputError
from liteemg.hil.budgets import budget_checks, load_baseline
from liteemg.hil.limits import Limits
from liteemg.hil.verify import verify
from liteemg.hil.verify_scenario import verify_scenario
from support import band


@pytest.fixture(scope="module")
def report(classifier):
    return verify(classifier.build, classifier.inputs, count=10)


@pytest.fixture
def baseline(report, tmp_path):
    report.write_json(tmp_path / "baseline.json")
    return tmp_path / "baseline.json"


def failures(report, baseline=None, **limits):
    checks = budget_checks(report, Limits(**limits), baseline and load_baseline(baseline))
    return {check.name for check in checks if not check.passed}


def test_junit_says_which_limits_were_broken(classifier, command, baseline, tmp_path):
    before = json.loads(baseline.read_text())
    baseline.write_text(json.dumps({**before, "latency_ms": before["latency_ms"] / 1.05}))
    answers = classifier.build.manifest.program.run(classifier.x[:10])[0][:, 0].argmax(axis=1)
    y = classifier.y[:10]
    weak = {f"accuracy of class {c}" for c in set(y) if np.mean(answers[y == c] == c) < 0.99}
    status, _ = command(
        *("hil", "verify", classifier.build.folder, "--inputs", classifier.inputs, "--count", 10),
        *("--max-flash", 1, "--max-sram", 250, "--max-psram", 0, "--require-measured"),
        *("--min-accuracy", np.mean(answers == y), "--min-class-accuracy", 0.99),
        *("--baseline", baseline, "--junit", tmp_path / "r.xml"),
    )
    cases = ElementTree.parse(tmp_path / "r.xml").iter("testcase")
    failed = {case.get("name"): case.find("failure") is not None for case in cases}
    assert status == 1 and weak and {"sram", "psram", "accuracy", "baseline flash"} < set(failed)
    assert set(filter(failed.get, failed)) == {"flash", "measured", "baseline latency", *weak}


def test_a_scenario_is_held_to_its_whole_memory(command, tmp_path):
    edge = band.deploy(band.write_files(tmp_path), tmp_path / "edge", "edge")
    budget = ["--max-sram", edge.model.manifest.memory.sram_bytes / 1024, "--target", "host"]
    arguments = ["--inputs", tmp_path / "calibration.npz", "--count", 2, *budget]
    status, printed = command("hil", "verify", edge.folder, *arguments)
    assert status == 1 and "1 check (sram)" in printed
    bare = band.deploy(tmp_path, tmp_path / "bare", "offload", gated=False)
    for limit in ("--max-sram", "--min-agreement", "--min-sqnr", "--max-ms"):
        assert command("hil", "verify", bare.folder, *arguments[:2], limit, 1)[0] == 2


def test_a_split_build_refuses_a_reference_with_other_classes(tmp_path):
    split = band.deploy(band.write_files(tmp_path), tmp_path / "split", "split", False, None)
    inputs = tmp_path / "calibration.npz"
    with pytest.raises(InputError, match="gives 9 values"):
        verify_scenario(split.folder, inputs, "host", count=1, reference=lambda x: np.ones((1, 9)))


def test_a_budget_may_be_met_exactly(report):
    assert not failures(report, max_sram_kb=report.sram_bytes / 1024)
    assert failures(report, max_sram_kb=(report.sram_bytes - 1) / 1024) == {"sram"}


def test_each_kind_of_regression_is_caught(report, baseline):
    assert not failures(report, baseline, max_growth=0)
    assert not failures(
        replace(report, latency_ms=report.latency_ms * 1.01, sram_bytes=1), baseline
    )
    for name, change in [
        ("latency", {"latency_ms": report.latency_ms * 1.03}),
        ("latency", {"timing": "none", "latency_ms": None}),
        ("latency", {"timing": "measured"}),
        ("flash", {"flash_bytes": report.flash_bytes * 2}),
        ("psram", {"psram_bytes": 16}),
        ("accuracy", {"accuracy_int8": report.accuracy_int8 - 0.006}),
        ("accuracy", {"accuracy_int8": None}),
        ("accuracy", {"evaluated_count": 9}),
    ]:
        assert failures(replace(report, **change), baseline) == {f"baseline {name}"}


def test_a_baseline_must_be_a_sound_report(baseline):
    good = json.loads(baseline.read_text())
    baseline.write_text("\ufeff" + json.dumps(good, indent=1), newline="\r\n")
    assert load_baseline(baseline).latency_ms == good["latency_ms"]
    for content, message in [
        ({**good, "format": 2}, "format 2"),
        ({**good, "bit_exact": False}, "no baseline"),
        ({**good, "latency_ms": float("inf")}, "no baseline"),
        ([], "no baseline"),
    ]:
        baseline.write_text(json.dumps(content))
        with pytest.raises(InputError, match=message):
            load_baseline(baseline)


def test_limits_that_cannot_be_checked_are_refused(classifier, command, baseline, tmp_path):
    np.save(tmp_path / "unlabelled.npy", classifier.x[:2, 0])
    for options, message in [
        (["--min-accuracy", 0], "needs labels"),
        (["--min-class-accuracy", 90], "from 0 to 1"),
        (["--max-flash", "nan"], "0 or more"),
        (["--baseline", baseline, "--json", baseline], "is an input"),
    ]:
        arguments = [classifier.build.folder, "--inputs", tmp_path / "unlabelled.npy", *options]
        status, printed = command("hil", "verify", *arguments)
        assert status == 2 and message in printed


@pytest.mark.parametrize(("options", "budget"), [([], 240), (["--sram", 100], 100)])
def test_a_scenario_with_no_sources_has_no_project(command, tmp_path, options, budget):
    model, build = band.write_files(tmp_path) / "model.onnx", tmp_path / "build"
    band.deploy(tmp_path, build, "edge")
    if options:
        (build / "project/main/sensor.c").write_text("/* mine */")
    status, printed = command("liteemg", "compile", model, "--scenario", "A", "-o", build, *options)
    assert status == 0 and f"of {budget} KB of SRAM" in printed and "pio run" not in printed
    left = {path.name for path in build.glob("project/**/*")}
    assert left == ({"main", "sensor.c"} if options else set())
