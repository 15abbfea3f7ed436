"""The cause of a job's end, from its record alone. It says `unknown` rather than guess."""

from __future__ import annotations

from jobreaper import units
from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Event
from jobreaper.schedulers import base
from jobreaper.spool import causes
from jobreaper.spool.record import RUNNING, STALE, Record

_LOGS = ("execd", "mom", "slurmd")  # of the schedulers' daemons, as a record names them
_MOST_LINES = 8  # of each log: the last, as those tell of the end
_BY_SIGNAL = 128  # a shell adds this to the signal that killed its command
_LAST_SIGNAL = 64
_CRASHES = ("SEGV", "BUS", "ILL", "FPE", "ABRT")
_JUST_BEFORE = 1.5  # seconds from a command's death to that of a shell that ends with it
_DELETED = "The scheduler had it killed, and logged no limit: it was deleted, or rescheduled."
_WHO_DELETED = "The qmaster's messages say who asked, at loglevel log_info."
_WITNESS_ADVICE = "Set `signal_witness: true` in the policy, to have the sender named next time."


class Diagnosis(NamedTuple):
    cause: str
    sentence: str
    sender: dict[str, object] | None = None
    evidence: tuple[str, ...] = ()
    ruled_out: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()
    cancelled_by: str | None = None  # the account that asked the scheduler to end it


def diagnose(record: Record) -> Diagnosis:
    case = _Case(record)
    for explain in (
        case.elsewhere,
        case.not_over,
        case.by_reboot,
        case.by_stray_request,
        case.by_schedulers_word,
        case.by_request,
        case.by_execds_signal,
        case.by_method_alone,
        case.by_lost_supervisor,
        case.by_reap,
        case.by_oom,
        case.by_oom_in_step,
        case.by_signal,
        case.by_shells_status,
        case.by_exit,
    ):
        if found := explain():
            break
    else:
        found = Diagnosis(causes.UNKNOWN, "Nothing that was recorded tells what ended it.")
    answers = [each for each in record.of_kind("answer") if each["cause"] in causes.ALL]
    if case.doubts_status():
        answers = [each for each in answers if each["cause"] not in (causes.EXIT, causes.SIGNAL)]
    # A scheduler forgets, so a later `unknown` does not undo what it has told.
    for answer in sorted(answers, key=lambda each: each["cause"] != causes.UNKNOWN)[-1:]:
        # That it died of a signal is no news to a node that has seen more, such as who sent it.
        is_news = not (answer["cause"] == causes.SIGNAL and case.may_have_had_warning())
        found = _with_answer(found, answer, may_overrule=is_news and is_provisional(record))
    if found.cause == causes.OOM and (victims := case.oom_victims()):
        found = found._replace(sentence=f"{found.sentence} It killed {victims}.")
    if found.cancelled_by:
        found = found._replace(sentence=f"{found.sentence} {_who_asked(found.cancelled_by)}")
    return found._replace(
        evidence=(*found.evidence, *case.testimonies()),
        ruled_out=tuple(case.ruled_out(found.cause)),
    )


def is_provisional(record: Record) -> bool:
    """Whether the node's reading of the scheduler's order is one that its server may correct."""
    return any(order.get("provisional") for order in record.of_kind("order"))


def _with_answer(found: Diagnosis, answer: Event, *, may_overrule: bool) -> Diagnosis:
    """The scheduler's word fills in what the node could not tell."""
    is_better = may_overrule and answer["cause"] not in (found.cause, causes.UNKNOWN)
    if found.cause == causes.UNKNOWN or is_better:
        found = Diagnosis(answer["cause"], answer["text"])
    if found.cause != answer["cause"]:
        return found
    return found._replace(
        evidence=tuple(filter(None, (*found.evidence, answer["evidence"]))),
        next_steps=tuple(filter(None, [answer["advice"]]))
        or (() if answer["cancelled_by"] else found.next_steps),
        cancelled_by=answer["cancelled_by"] or found.cancelled_by,
    )


def _who_asked(account: str) -> str:
    return f"The request came from {account}."


def name_sender(sender: dict[str, object]) -> str:
    if not sender["pid"]:
        return "the kernel"
    account = f", uid {sender['uid']}" if "uid" in sender else ""
    return f"{sender['name'] or 'a process whose name is lost'} (pid {sender['pid']}{account})"


class _Case:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._state = record.state()
        self._end = next(reversed(self._own("end")), {})
        self._status = self._end.get("exit_status")
        self._said = {event["source"]: event for event in self._own("testimony")}
        self._order = next(iter(self._own("order")), None)
        self._request = next((e for e in self._own("received") if e.get("means") == "KILL"), None)
        self._termination = next(iter(self._own("terminate")), None)
        starts = self._own("start")
        self._was_wrapped = any(len(start["supervisors"]) > 1 for start in starts)

    def elsewhere(self) -> Diagnosis | None:
        if self._record.is_of_first_node:
            return None
        label, first = self._record.job["label"], (self._record.summary()["nodes"] or ["NODE"])[0]
        where = f"Ask its first node: jobreaper why {label} -w {first}."
        return Diagnosis(
            causes.UNKNOWN, "No hook on this node saw how it ended.", next_steps=(where,)
        )

    def not_over(self) -> Diagnosis | None:
        is_running = self._state == RUNNING and not self._end
        return Diagnosis(causes.UNKNOWN, "It is still running.") if is_running else None

    def by_reboot(self) -> Diagnosis | None:
        job = self._record.job
        was_open = (
            not self._end and job["node"] == proc.node_name() and job["boot_id"] != proc.boot_id()
        )
        if not (was_open or self._end.get("rebooted")):
            return None
        return Diagnosis(
            causes.NODE_REBOOT,
            "The node was rebooted, or crashed, and no end of the job had been seen by then.",
            evidence=(f"The job started under boot id {job['boot_id']}, which has changed.",),
            next_steps=("Read the end of that boot's log: journalctl --list-boots, or last -x.",),
        )

    def by_stray_request(self) -> Diagnosis | None:
        """The shepherd takes any TSTP as an order to kill; the execd's passes our wrapper."""
        termination, request = self._termination, self._request
        if not self._was_wrapped or self._record.job["scheduler"] != "sge":
            return None
        seen = self._witnessed("TSTP", "supervisor")
        called = termination and termination["by"] == "terminate_method"
        # Her word counts only where root saw nothing that says otherwise.
        saw_otherwise = self._said.get("witness", {}).get("lost") is False or self._said.get(
            "kernel", {}
        ).get("oom_tie")
        traced = (
            self._end.get("signal")
            and self._said.get("trace", {}).get("tstp")
            and not saw_otherwise
        )
        if not (called or seen or traced):
            return None
        if request and not (called and termination and termination["uptime"] < request["uptime"]):
            return None
        evidence = ["Our wrapper, through which the execd signals, got no TSTP before that."]
        sentence = "A TSTP{by} went straight to its shepherd, which takes that as an order to kill."
        if not called and not seen:
            sentence = (
                f"It was killed by {self._end['signal']}, after a stray TSTP if its trace is true."
            )
            evidence.append(
                "The job's owner can write to the trace, and nothing else shows that TSTP."
            )
        advice = (
            "Only root and the admin user can signal a shepherd:"
            " look at cron jobs and health checks."
        )
        return self._by_sender(sentence, seen, evidence, advice)

    def by_method_alone(self) -> Diagnosis | None:
        """With no wrapper, only the execd's messages tell its own TSTP from a stray."""
        if self._was_wrapped or not self._termination or self._record.job["scheduler"] != "sge":
            return None
        # A later release gives an `order` for that line.
        if any("signal: KILL" in line for line in self._said.get("execd", {}).get("lines", ())):
            return Diagnosis(causes.DELETED, _DELETED, next_steps=(_WHO_DELETED,))
        sentence = "Its shepherd was told to kill it: by qdel, or by a stray TSTP."
        return Diagnosis(causes.UNKNOWN, sentence, next_steps=(_WHO_DELETED,))

    def by_schedulers_word(self) -> Diagnosis | None:
        if not (order := self._order) or order["cause"] not in causes.ALL:
            return None
        if self._request and not self._request.get("from_scheduler"):
            return None
        # The order only says who may have sent the signal. Who was seen to counts for more.
        if self.may_have_had_warning() and (
            self.by_reap() or self._witnessed(self._fatal_signal(), "job")
        ):
            return None
        return Diagnosis(
            order["cause"],
            order["text"],
            next_steps=tuple(filter(None, [order["advice"]])),
            cancelled_by=str(order.get("cancelled_by") or "") or None,
        )

    def by_request(self) -> Diagnosis | None:
        if not (request := self._request):
            return None
        if not request.get("from_scheduler"):
            witnessed = self._witnessed(request["signal"], "supervisor")
            sender = (
                request["sender"]
                if request["sender"]["name"] or not witnessed
                else witnessed["sender"]
            )
            return Diagnosis(
                causes.SIGNAL,
                f"{name_sender(sender)} sent {request['signal']} to its supervisor,"
                " which then ended it.",
                sender,
                next_steps=() if sender["name"] else (_WITNESS_ADVICE,),
            )
        execd = self._said.get("execd", {})
        if not execd.get("readable"):
            return Diagnosis(
                causes.UNKNOWN,
                "The execd had it killed, but its messages, which tell a qdel from a limit,"
                " could not be read.",
                next_steps=("In qacct, `failed 37` is a limit and `failed 100` is not.",),
            )
        if "rules_out" in execd:  # a record of release ce4048b keeps the answer that it had
            return Diagnosis(
                causes.UNKNOWN,
                "The qmaster had it killed: it was deleted or rescheduled, or a task of it failed.",
                next_steps=("Ask where the qmaster's messages or the accounting can be read.",),
            )
        return Diagnosis(
            causes.DELETED,
            _DELETED,
            evidence=(f"The order came from {name_sender(request['sender'])}.",),
            next_steps=(_WHO_DELETED,),
        )

    def by_execds_signal(self) -> Diagnosis | None:
        """What the wrapper saw the execd send needs no log."""
        sent = [event for event in self._own("received") if event.get("from_scheduler")]
        if any(event["signal"] == "TTOU" for event in sent):
            return Diagnosis(
                causes.PREEMPTED,
                "The execd ended it to run it again, as its checkpoint environment asks"
                " when it is suspended or the execd stops.",
            )
        died_of = self._end.get("signal")
        if not any(event.get("means") == died_of for event in sent):
            return None
        if died_of == "USR1":
            return Diagnosis(
                causes.TIME_LIMIT,
                "It died of USR1, the warning that it had passed its s_rt limit.",
                next_steps=("Ask for more with `-l s_rt=...`, or catch USR1.",),
            )
        if died_of == "XCPU":
            sentence = "It died of XCPU, the warning that it had passed its s_cpu or s_vmem limit."
            return Diagnosis(causes.UNKNOWN, sentence)
        return None

    def by_lost_supervisor(self) -> Diagnosis | None:
        # With no end hook, every job's record stays open from its end until the next sweep.
        scheduler = base.find(self._record.job["scheduler"])
        is_abandoned = self._state == STALE and not (scheduler and scheduler.without_hooks())
        if not is_abandoned and self._end.get("how") != base.SUPERVISOR_LOST:
            return None
        seen = self._witnessed("KILL", "supervisor")
        death = self._end.get("supervisor_signal") or (seen and "KILL")
        advice = "Look in the scheduler's log on this node; `jobreaper sweep` ends what is left."
        # Our own end hook may have died instead, after an end of any kind.
        if scheduler and not (death or scheduler.without_hooks() or self._shows_lost_supervisor()):
            sentence = "No hook saw its end. Its supervisor may have died, or been dropped."
            return Diagnosis(causes.UNKNOWN, sentence, next_steps=(advice,))
        sentence = (
            f"Its supervisor was killed by {death}{{by}}."
            if death
            else "Its supervisor died, or the scheduler dropped it."
        )
        return self._by_sender(sentence, seen, [], advice)._replace(cause=causes.SUPERVISOR_LOST)

    def _shows_lost_supervisor(self) -> bool:
        is_logged = any(self._said.get(source, {}).get("lost") for source in _LOGS)
        return is_logged or bool(self._end.get("found_dead"))

    def by_reap(self) -> Diagnosis | None:
        signals = (
            e
            for e in self._record.of_kind("signal")
            if e.get("part", "").startswith("reap") and e["sent"]
        )
        if self._fatal_signal() and any(e["uptime"] < self._end["uptime"] for e in signals):
            return Diagnosis(causes.SIGNAL, "Someone ended it with `jobreaper reap --force`.")
        return None

    def by_oom(self) -> Diagnosis | None:
        if not (tie := self._oom_tie()):
            return None
        if self._is_oom_in_doubt():
            advice = ["Compare the time of that kill with the job's end: dmesg -T."]
            return Diagnosis(
                causes.UNKNOWN,
                "The kernel killed a process for want of memory, but nothing shows whether that"
                " ended the job, or another KILL did.",
                evidence=(f"Its status is that of a KILL, and {tie}.",),
                next_steps=(*advice, *[_WITNESS_ADVICE] * ("witness" not in self._said)),
            )
        limits = self._said.get("cgroup_limit", {}).get("lines")
        if limits and self._said["kernel"].get("oom_at_own_limit"):
            name = limits[0].partition("=")[0]
            return Diagnosis(
                causes.OOM,
                f"The kernel killed it for want of memory, at its {name} limit.",
                evidence=(f"It died of KILL, and {tie}.", f"Its cgroup was full, at {limits[0]}."),
                next_steps=(f"Ask for more with `-l {name}=...`.",),
            )
        return Diagnosis(
            causes.OOM,
            "The kernel killed it for want of memory.",
            evidence=(f"It died of KILL, and {tie}.",),
            next_steps=(
                "Compare its use with the limit of its cgroup, or the node's memory: dmesg -T.",
            ),
        )

    def by_oom_in_step(self) -> Diagnosis | None:
        if not (tie := self._oom_tie_of_step()):
            return None
        victims = self.oom_victims() or "a process"
        return Diagnosis(
            causes.UNKNOWN,
            f"The kernel killed {victims} for want of memory, but nothing shows whether that"
            " ended the job, or it went on and then failed.",
            evidence=(f"Its status is one that a killed step gives, and {tie}.",),
            next_steps=("Compare the time of that kill with the job's end: dmesg -T.",),
        )

    def _oom_tie_of_step(self) -> str:
        """For a job that may have ended with a killed step, where no log tells which was last."""
        if self._fatal_signal() or not any(
            each.get("status_of_killed_step") for each in self._said.values()
        ):
            return ""
        return str(self._said.get("kernel", {}).get("oom_tie") or "")

    def _oom_tie(self) -> str:
        """What ties an OOM kill to a job that ended by a KILL which no process was seen to send."""
        seen = self._witnessed("KILL", "job")
        if self._fatal_signal() != "KILL" or (seen and seen["sender"]["pid"]):
            return ""
        return str(self._said.get("kernel", {}).get("oom_tie") or "")

    def _is_oom_in_doubt(self) -> bool:
        """A job may outlive an OOM kill. A record of an earlier release keeps its answer."""
        kernel = self._said.get("kernel", {})
        if not self._oom_tie() or kernel.get("oom_of_top", True) or self._witnessed("KILL", "job"):
            return False
        return bool(self._end.get("signal")) or not kernel.get("oom_at_end")

    def _is_unexamined(self) -> bool:
        return any(each.get("unexamined") for each in self._own("fault"))

    def may_have_had_warning(self) -> bool:
        return bool(self._order and self._order.get("may_be_warning"))

    def doubts_status(self) -> bool:
        """Whether the node knows of a cause that the scheduler would take for a plain end."""
        is_doubted = self._order and self._order.get("doubts_status")
        return bool(is_doubted or self._is_oom_in_doubt() or self._oom_tie_of_step())

    def by_signal(self) -> Diagnosis | None:
        name = self._fatal_signal()
        seen = self._witnessed(name, "job")
        over = self._said.get("kernel", self._end).get("uptime", 0)
        if not self._end.get("signal") and not (seen and over - seen["uptime"] < _JUST_BEFORE):
            return None
        if not seen and self._is_unexamined() and name in ("TERM", "KILL"):
            sentence = f"It died of {name}, perhaps the scheduler's: its files could not be read."
            return Diagnosis(causes.UNKNOWN, sentence)
        if not seen and (warning := self._schedulers_warning(name)):
            advice = f"A job that is to be warned must catch or ignore {name}."
            return Diagnosis(
                causes.SIGNAL, f"It died of {name}, which {warning}.", next_steps=(advice,)
            )
        if name in _CRASHES and not (seen and not seen["from_job"]):
            advice = "Read its error output, and any core file."
            return Diagnosis(
                causes.SIGNAL,
                f"It died of {name}, as a program does that crashes.",
                next_steps=(advice,),
            )
        victim = (
            "It" if self._end.get("signal") or not seen else f"Its process {seen['target']['name']}"
        )
        evidence = (
            ["The sender was one of the job's own processes."] if seen and seen["from_job"] else []
        )
        advice = (
            "Its owner and root can signal it: look at her other shells, and at clean-up scripts."
        )
        if self._said.get("execd", {}).get("qrsh") and not seen:
            advice = f"Its shepherd kills a qrsh job whose client has gone. Or: {advice}"
        return self._by_sender(
            f"{_unbraced(victim)} was killed by {name}{{by}}.", seen, evidence, advice
        )

    def by_shells_status(self) -> Diagnosis | None:
        """Where a login shell runs the script, the script's death shows only in its status."""
        name = self._fatal_signal()
        # Release ce4048b did not note that of a MOM's job.
        said = self._said.values()
        is_under_shell = "mom" in self._said or any(each.get("under_shell") for each in said)
        if not name or not (is_under_shell or self._is_unexamined()):
            return None
        advice = ["Read its error output, and any core file."]
        if name not in _CRASHES and "witness" not in self._said:
            advice.append(_WITNESS_ADVICE)
        return Diagnosis(
            causes.UNKNOWN,
            f"Its script died of {name}, or exited with status {self._status}:"
            " its login shell reports both alike.",
            next_steps=tuple(advice),
        )

    def by_exit(self) -> Diagnosis | None:
        if self._status is None or self._status < 0 or self._termination:
            return None
        steps = [
            "It had been warned of a soft limit, and may have left for that."
        ] * self._soft_limit()
        if name := self._fatal_signal():
            steps.append(
                f"A shell also exits {self._status} when a command of its dies of {name}:"
                " look for that in the job's error output."
            )
        steps += [str(each) for said in self._said.values() for each in _listed(said, "remarks")]
        if self._status and (limits := self._said.get("limits")):
            steps.append(
                f"Under {', '.join(limits['lines'])} a program fails with no signal when it"
                " asks for more."
            )
        return Diagnosis(
            causes.EXIT,
            f"It exited by itself, with status {self._status}.",
            next_steps=tuple(steps),
        )

    def oom_victims(self) -> str:
        return ", ".join(map(str, _listed(self._said.get("kernel", {}), "victims")))

    def testimonies(self) -> list[str]:
        lines = []
        if self._status is not None:
            death = f"by {self._end['signal']}" if self._end.get("signal") else "not by a signal"
            lines.append(f"Its top process ended {death}; the status was {self._status}.")
        for source in (*_LOGS, "starter", "kernel"):
            lines += [
                f"{source}: {line}"
                for line in self._said.get(source, {}).get("lines", [])[-_MOST_LINES:]
            ]
        if self._said.get("witness", {}).get("lost"):
            lines.append("The signal witness lost events while the job ran: its buffer was full.")
        return lines

    def ruled_out(self, cause: str) -> list[str]:
        if not self._end or self._end["how"] == STALE:
            return []
        # An adapter says itself what its log rules out. Release ce4048b's did not.
        stated = [each["rules_out"] for each in self._said.values() if "rules_out" in each]
        logs = [name for name in _LOGS if self._said.get(name, {}).get("readable") and not stated]
        reasons = {causes.NODE_REBOOT: "the node kept its boot id"}
        if self._end["how"] not in (base.SUPERVISOR_LOST, base.UNSEEN):
            reasons[causes.SUPERVISOR_LOST] = "its supervisor saw it to its end"
        for each in stated:
            reasons.update(each if isinstance(each, dict) else {})
        if not self._order and not self._request and (self._was_wrapped or set(logs) - {"execd"}):
            reasons[causes.DELETED] = "no order to kill it came from the scheduler"
        if logs and not self._order and not self._soft_limit():
            reasons[f"{causes.TIME_LIMIT}, {causes.MEMORY_LIMIT}"] = f"the {logs[0]} told of none"
        is_alone = all(len(start["nodes"]) <= 1 for start in self._own("start"))
        if self._said.get("kernel", {}).get("oom_kills") == 0 and is_alone:
            reasons[causes.OOM] = "the kernel killed nothing for memory while it ran"
        if self._end.get("signal"):
            reasons[causes.EXIT] = "it died of a signal"
        return [
            f"{other}: {why}" for other, why in reasons.items() if cause not in other.split(", ")
        ]

    def _schedulers_warning(self, name: str) -> str:
        meant = {
            event.get("means") for event in self._own("received") if event.get("from_scheduler")
        }
        if name in meant:
            return "the scheduler sent it"
        return "is how -notify warns of a suspension" if name == "USR1" and "STOP" in meant else ""

    def _soft_limit(self) -> bool:
        logged = any(" soft " in line for line in self._said.get("execd", {}).get("lines", ()))
        return logged or any(
            event.get("from_scheduler") and event.get("means") in ("USR1", "XCPU")
            for event in self._own("received")
        )

    def _own(self, kind: str) -> list[Event]:
        return [event for event in self._record.of_kind(kind) if "part" not in event]

    def _fatal_signal(self) -> str:
        """The one that it died of, or that its status hints at."""
        hinted = (self._status or 0) - _BY_SIGNAL
        name = units.describe_signal(hinted) if 0 < hinted <= _LAST_SIGNAL else ""
        return str(self._end.get("signal") or name)

    def _witnessed(self, name: str, role: str) -> Event | None:
        """The last such signal before our own stages began."""
        ours = [
            e["uptime"]
            for e in self._own("terminate") + self._own("signal")
            if e.get("to") != "detached"
        ]
        before = min(ours, default=float("inf"))
        seen = [
            event
            for event in self._own("witnessed")
            if (event["signal"], event["target"]["role"]) == (name, role)
            and event["uptime"] < before
        ]
        outside = [
            event
            for event in seen
            if event["sender"]["name"] not in ("pbs_mom", "sge_execd", "slurmstepd")
        ]
        return outside[-1] if outside else None

    def _by_sender(
        self, sentence: str, seen: Event | None, evidence: list[str], advice: str
    ) -> Diagnosis:
        own = "the job's own " if seen and seen["from_job"] else ""
        by = f" from {own}{name_sender(seen['sender'])}" if seen else ""
        steps = [advice] if seen or "witness" in self._said else [advice, _WITNESS_ADVICE]
        sender = seen["sender"] if seen else None
        return Diagnosis(
            causes.SIGNAL, sentence.replace("{by}", by), sender, tuple(evidence), (), tuple(steps)
        )


def _listed(event: Event, field: str) -> list[object]:
    """An optional field, which a damaged record may give any shape."""
    found = event.get(field)
    return found if isinstance(found, list) else []


def _unbraced(text: str) -> str:
    return text.replace("{by}", "")
