"""User ids in the names of folders and files stay out of all that people and servers read."""

from pathlib import Path

import pytest
from support.data import for_task

from userfold.core import InputError

LAYOUTS = {
    "hive": "rows/USER={}/part.csv",
    "names": "rows/visits_{}.csv",
    "folders": "rows/{}/a.csv",
}


def write_users(job, layout):
    table = for_task("regression", users=30, rows=900)
    table["user"] = "zq" + (7000 + table.user).astype(str)
    for user, rows in table.groupby("user"):
        rows = rows.drop(columns="user") if layout == "hive" else rows
        job.write(rows, file=LAYOUTS[layout].format(user))
    (job.folder / "rows/zq7003.json").write_text("{}")
    return job.write(None, file="rows")


@pytest.mark.parametrize("layout", ["hive", "names"])
def test_reports_logs_bundles_and_versions_hold_no_id(job, layout, command, capsys):
    result = write_users(job, layout).run()
    shown = capsys.readouterr().out + result.model_dump_json()
    assert result.outcome == "promoted" and "'*.json'" in shown
    shown += command("models", "show", "job", "--store", job.store)
    shown += command(
        "predict", "job", job.folder / "rows", "-o", job.folder / "out.csv", "--store", job.store
    )
    assert "file 30 of 30" in shown and "zq7" not in shown
    for pattern in ("versions/**/*", "bundles/**/*", "serving/**/*", "runs/*/report.html", "*"):
        for file in filter(Path.is_file, Path(job.store, "job").glob(pattern)):
            assert b"zq7" not in file.read_bytes(), file

    with (job.folder / LAYOUTS[layout].format("zq7004")).open("a") as file:
        file.write("1,2\n")
    arguments = ("job", job.folder / "rows", "-o", job.folder / "out.csv", "--store", job.store)
    message = command("predict", *arguments, status=2)
    assert "file 5 of 30" in message and "zq7" not in message


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_failure_gives_the_files_number_instead(job, layout, capsys):
    write_users(job, layout)
    with (job.folder / LAYOUTS[layout].format("zq7004")).open("a") as file:
        file.write("1,2\n")
    for overrides, number in (([], 5), (["data.time=absent"], 1)):
        with pytest.raises(InputError):
            job.run(*overrides)
        log = capsys.readouterr().out
        assert f"file {number} of 30" in log and "zq7" not in log
    assert all("zq7" not in file.read_text() for file in job.folder.glob("**/fault.json"))


def test_other_files_keep_their_names(job):
    for number in (1, 2):
        job.write(for_task("regression", seed=number), file=f"rows/{number}.csv")
    result = job.write(None, file="rows").run(until="compute-stats")
    assert "rows/2.csv" in Path(result.artifacts["report"]).read_text()
