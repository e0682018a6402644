import click
import msgspec

from audit.ledger.findings import ACKNOWLEDGE, REPAIR, Problem, Report
from hookyard.cli import context, options, progress, terminal
from hookyard.operations.operator import Operator
from hookyard.operations.storage import ledger


@click.command("check")
@click.option("--full", is_flag=True, help="Read the whole history, and not only what has changed.")
@click.option("--repair", is_flag=True, help="Queue the deliveries that are missing from Kafka again.")
@click.option(
    "--acknowledge", is_flag=True, help="Accept the losses that cannot be repaired, so that checks pass again."
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before acknowledging.")
@options.as_json
@context.with_operator
async def command(operator: Operator, full: bool, repair: bool, acknowledge: bool, yes: bool, as_json: bool) -> int:
    """Compare PostgreSQL with Kafka, to find any event or delivery that has gone missing.

    Exits with 1 if it finds one. It is safe while the gateway runs, and also runs by itself every hour.
    --repair and --acknowledge always read the whole history.
    """
    done: dict[str, object] = {}
    show = progress.reporter()
    if repair:
        repaired = await ledger.repair(operator, show)
        done["repaired"] = {
            "found": repaired.found.problems,
            "queued": repaired.queued,
            "corrected": repaired.corrected,
        }
        if not as_json:
            _print_repair(repaired)
        report = repaired.found if repaired.found.ok else await ledger.check(operator, progress=show)
    else:
        report = await ledger.check(operator, full=full or acknowledge, progress=show)
    if acknowledge and (losses := [problem for problem in report.problems if problem.remedy == ACKNOWLEDGE]):
        for loss in losses:
            terminal.note(_line(loss))
        options.confirm("Accept these as permanently lost?", yes)
        done["acknowledged"] = await ledger.acknowledge(operator, show)
        report = await ledger.check(operator, progress=show)
    if as_json:
        terminal.print_json(msgspec.structs.asdict(report) | done)
    else:
        _print_report(report)
    return 0 if report.ok else 1


def _print_repair(repaired: ledger.Repaired) -> None:
    if not (found := [problem for problem in repaired.found.problems if problem.remedy == REPAIR]):
        click.echo("There was nothing to repair.\n")
        return
    for problem in found:
        click.echo(f"Found: {_line(problem)}")
    queued = terminal.plural(repaired.queued, "delivery", "deliveries")
    click.echo(f"Queued {queued} again, and corrected {terminal.plural(repaired.corrected, 'record')}.\n")


def _print_report(report: Report) -> None:
    lines = [("Requests", _counts(report.requests)), ("Deliveries", _counts(report.deliveries))]
    if any(report.unwritten.values()):
        lines.append(("Not yet written", f"{_counts(report.unwritten)} (safe in Kafka)"))
    lines += [("Spool", it.describe()) for it in report.spools]
    if report.set_aside:
        lines.append(("Set aside", f"{report.set_aside:,}: see `hookyard set-aside list`"))
    terminal.print_fields(lines)
    print_problems(report)


def print_problems(report: Report) -> None:
    if report.ok:
        click.echo("\nEverything is accounted for.")
    for problem in report.problems:
        click.echo(f"\nMISMATCH: {_line(problem)}")
        for example in problem.examples:
            click.echo(f"    {terminal.safe(example)}")
        click.echo(f"  Run: {problem.remedy}")


def _line(problem: Problem) -> str:
    return f"{problem.text} ({problem.count:,})"


def _counts(counts: dict[str, int]) -> str:
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f"{sum(counts.values()):,}: {parts}" if parts else "0"
