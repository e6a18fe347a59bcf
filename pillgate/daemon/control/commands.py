"""Every command of the control socket, under the job that its caller must be allowed."""

from pathlib import Path

from pillgate.core.roles import Job
from pillgate.daemon.accounts.aside import aside
from pillgate.daemon.accounts.people import People
from pillgate.daemon.accounts.signing import Signing
from pillgate.daemon.control.access import Access, LiveTrail
from pillgate.daemon.control.changeovers import Changeovers
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.leases import DeviceLeases
from pillgate.daemon.control.marking import Marking
from pillgate.daemon.control.operating import OperatorCommands
from pillgate.daemon.control.server import Caller, Command
from pillgate.daemon.control.sorting import SortingTests
from pillgate.daemon.daemon import Daemon
from pillgate.daemon.qualifying.steps import Qualifying


class Commands:
    def __init__(self, daemon: Daemon, config_file: Path) -> None:
        """Making them puts the start into the audit trail."""
        context = CommandContext(daemon)
        operator, changeovers = OperatorCommands(context), Changeovers(context, config_file)
        leases, sorting = DeviceLeases(context, changeovers), SortingTests(context)
        marking, trail = Marking(context), LiveTrail(context)
        people = People(trail, context.records, aside)
        signing = Signing(trail, people, lambda: context.station.config, aside)
        self._access = access = Access(context, trail, people)
        qualifying = Qualifying(context, operator, aside)
        changeovers.audit_start()
        table: dict[Job, list[Command]] = {
            Job.VIEW: [
                *(operator.status, changeovers.list_recipes, people.list_accounts),
                *(access.who_am_i, access.log_out),
                # These take a password,
                *(access.log_in, people.change_password, signing.sign),
                # and these the token that a technician was given.
                *(leases.keep_camera, leases.return_camera),
                *(sorting.watch_sorting_test, sorting.start_sorting_round, sorting.count_sorting_round),
                *(qualifying.watch_cable_test, qualifying.count_cable_test),
            ],
            Job.OPERATE: [
                *(operator.acknowledge, operator.capture, operator.start_batch, operator.end_batch),
                *(operator.start_challenge, operator.end_challenge),
            ],
            Job.MARK: [marking.mark_tablet, marking.unmark_tablet],
            Job.TUNE: [access.note],
            Job.CHANGE: [
                *(changeovers.use_recipe, changeovers.reload, operator.forget_batch),
                *(leases.borrow_camera, sorting.start_sorting_test),
            ],
            Job.QUALIFY: [
                *(qualifying.qualification_step, qualifying.start_qualification, qualifying.start_cable_test),
                *(qualifying.start_feed, qualifying.count_feed),
                *(qualifying.release_gates, qualifying.end_qualification),
            ],
            Job.ADMINISTER: [people.add_account, people.change_account],
        }
        self.by_name = {command.__name__: command for commands in table.values() for command in commands}
        self._jobs = {command.__name__: job for job, commands in table.items() for command in commands}

    def admit(self, caller: Caller, command: str) -> Caller:
        return self._access.admit(caller, self._jobs[command])
