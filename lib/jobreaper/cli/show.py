from __future__ import annotations

import argparse
from collections import defaultdict

from jobreaper import config
from jobreaper.cli import common, searching
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.report import job_report, nodes, text
from jobreaper.spool import answers, reading
from jobreaper.spool.record import Record
from jobreaper.why import attempts, sources

EXAMPLE = "jobreaper show 123.4"

_USUAL_RECORDS = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="as its scheduler's users name it")
    parser.add_argument(
        "--all",
        action="store_true",
        help="every attempt, node and process, and the path that each signal would take",
    )
    searching.add_local(parser)
    common.add_reading(parser)


def run(options: argparse.Namespace) -> int:
    reading.split_label(options.job)
    policy = config.load(options.policy)
    labels = list(dict.fromkeys(common.jobs(options.job).values()))
    search = searching.for_job(options, options.job, labels, policy, needs_cause=False)
    if not (records := _to_show(search, options)):
        raise Failure(_no_record(search, options, policy))
    used = [search.source_of(each) for each in records]
    records = answers.Questioner().with_answers(records)
    if options.json:
        common.print_json(
            [
                {
                    **reading.summary(each),
                    "source": source,
                    "leftovers": each.leftovers(),
                    "events": each.events,
                }
                for each, source in zip(records, used)
            ]
        )
    else:
        _print(records, everything=options.all)
        told = ["", _schedulers_word(search)] if search.accounted else []
        common.print_lines(map(text.escaped, [*told, *searching.origin(options, used, policy)]))
    return int(bool(search.unreached))


def _to_show(search: sources.Search, options: argparse.Namespace) -> list[Record]:
    """Oldest first; of several nodes, the job's first node comes first."""
    records = search.records
    is_as_asked = options.nodes or all(search.source_of(r) == sources.SPOOL for r in records)
    if not options.all and (search.accounted or not is_as_asked):
        records = attempts.of_latest_job(records)
        job = search.accounted
        if (
            job
            and records
            and attempts.is_earlier_run(attempts.latest(records), job.uid, job.started)
        ):
            return []
    if len({each.job["node"] for each in records}) > 1:
        records.sort(key=lambda each: "" if each.is_of_first_node else each.job["node"])
    return records


def _no_record(search: sources.Search, options: argparse.Namespace, policy: Policy) -> str:
    if search.records:
        earlier = f"--all shows {text.counted(len(search.records), 'earlier record')}"
        return f"no record of job {options.job}'s latest run; {earlier}. {_schedulers_word(search)}"
    if search.accounted:
        return f"no record of job {options.job}. {_schedulers_word(search)}"
    where = nodes.fold(search.asked) or " or ".join(reading.spools(options.spool, policy))
    return f"no record of job {options.job} in {where}{searching.doubt(search)}"


def _schedulers_word(search: sources.Search) -> str:
    from jobreaper.why import accounting

    told = accounting.answer(search.accounted) if search.accounted else {}
    return f"The scheduler says: {told['sentence']} [{told['cause']}]" if told else ""


def _print(records: list[Record], *, everything: bool) -> None:
    by_node = defaultdict(list)
    for record in records:
        by_node[record.job["node"]].append(record)
    latest = [
        r for each in by_node.values() for r in (each if everything else each[-_USUAL_RECORDS:])
    ]
    if hidden := len(records) - len(latest):
        print(f"{text.counted(hidden, 'earlier record')} not shown: name a task, or use --all.\n")
    alike: dict[object, list[Record]] = defaultdict(list)
    for record in latest:
        attempt = by_node[record.job["node"]].index(record)
        alike[id(record) if everything else (attempt, job_report.gist(record))].append(record)
    for position, (record, *others) in enumerate(alike.values()):
        lines = job_report.tell(
            record, everything=everything, also_on=[r.job["node"] for r in others]
        )
        common.print_lines([*[""] * bool(position), *lines], fit=not everything)
