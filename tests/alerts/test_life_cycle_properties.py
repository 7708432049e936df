"""The life cycle under any order of faults, answers and time, against a simple model of it.

The model knows nothing of members, heads or onsets. It has one entry for each fault that someone
must know about, and says whether the pager must be ringing for it.
"""

from contextlib import closing
from dataclasses import dataclass
from itertools import count

import sqlalchemy as sa
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from skewlight.alerts import delivery, records, silences
from skewlight.alerts.correlation import AlertCorrelator, Moment
from skewlight.monitors.findings import Finding, Rank
from skewlight.store import tables
from skewlight.store.database import Database
from tests.support.clock import ShiftedClock

PATIENCE = 8
#: Faults that begin this many blocks apart have two causes.
BLOCKS_PER_STEP = 5
HOUR = 3_600
FEATURES = ["age", "shop"]
#: The subject of the model's one decay.
QUALITY = "quality"
MODEL_IDS = count(1)

versions = st.sampled_from(["live", "live", "shadow"])
features = st.sampled_from(FEATURES)
pauses = st.sampled_from([PATIENCE + 1, BLOCKS_PER_STEP])


@dataclass
class Expected:
    """A fault that must have an alert of its own."""

    last_seen: int
    alert_id: int | None = None
    acknowledged: bool = False
    silent_hours: int = 0

    @property
    def state(self):
        return "silenced" if self.silent_hours else "acknowledged" if self.acknowledged else "open"


class Version:
    """One version's traffic, what the model expects of it, and what its pager has been told."""

    def __init__(self, may_page):
        self.id = next(MODEL_IDS)
        self.may_page = may_page
        #: By feature: the block at which it broke or shifted.
        self.broken = {}
        self.shifted = {}
        self.has_decayed = False
        self.expected = {}
        self.ringing = {}
        self.ended_ids = set()
        self.last_end = None

    def findings(self):
        def about(kind, severity, rank, cause, onset, feature=None, scope=None):
            track = FEATURES.index(feature) if feature else len(FEATURES)
            settings = {"onset": onset, "patience": PATIENCE, "track": track, "cause": cause}
            return Finding(kind, severity, rank, "", feature, scope, effect=0.1, **settings)

        for feature in FEATURES:
            if feature in self.broken:
                yield about("skew", "page", Rank.CAUSE, "break", self.broken[feature], feature)
            elif feature in self.shifted:
                yield about("skew", "notice", Rank.CAUSE, "shift", self.shifted[feature], feature)
        if self.broken:
            # These side effects look the same whichever feature is broken.
            onset = max(self.broken.values())
            yield about("output", "page", Rank.SYMPTOM, "break", onset)
            yield about("interaction", "notice", Rank.CLUE, "shift", onset, "age")
            yield about("skew", "notice", Rank.CLUE, "break", onset, "shop", "rare")
        if self.has_decayed:
            yield Finding(QUALITY, "page", Rank.CAUSE, "", "age", cause="decay")

    def expect(self, block):
        for subject in [*self.broken, *[QUALITY] * self.has_decayed]:
            self.expected.setdefault(subject, Expected(block)).last_seen = block
        for subject, fault in list(self.expected.items()):
            if block - fault.last_seen >= (1 if subject == QUALITY else PATIENCE):
                self.end(subject)
                self.last_end = block

    def end(self, subject):
        self.ended_ids.add(self.expected.pop(subject).alert_id)

    def hear(self, message):
        if message["event"] != "firing":
            del self.ringing[message["id"]]
            return
        assert self.ringing.get(message["id"]) != message["labels"], "It rang twice for one thing."
        self.ringing[message["id"]] = message["labels"]


class LifeCycle(RuleBasedStateMachine):
    def __init__(self, database):
        super().__init__()
        self.database = database
        with database.write() as transaction:
            transaction.execute(sa.delete(tables.alerts))
        self.block = 0
        self.versions = {"live": Version(may_page=True), "shadow": Version(may_page=False)}

    def monitor(self, blocks, replaced=(None, None)):
        """One round for each version. The alerts are read back each time, as after a restart."""
        for version in self.versions.values():
            with self.database.write() as transaction:
                alerts = records.load_active(transaction, version.id)
                correlator = AlertCorrelator(alerts, version.may_page)
                if replaced[0] is version:
                    correlator.end_findings([replaced[1]], Moment(self.block, 0, 1.0))
                for block in range(self.block + 1, self.block + blocks + 1):
                    correlator.update(version.findings(), Moment(block, 0, 1.0), [QUALITY])
                    version.expect(block)
                silences.apply(transaction, version.id, correlator.alerts)
                for alert in correlator.alerts:
                    for message in delivery.save_and_announce(
                        transaction, [], alert, version.id, "payments", "1"
                    ):
                        version.hear(message)
        self.block += blocks

    def unresolved(self, version):
        with self.database.read() as transaction:
            alerts = records.load_active(transaction, version.id)
            return [records.read_alert(transaction, alert.id) for alert in alerts]

    @initialize(answers=st.lists(st.sampled_from(["acknowledge", "silence"]), max_size=2))
    def a_shift_has_long_been_known(self, answers):
        if answers:
            self.the_population_shifts("live", FEATURES[0])
            for action in answers:
                self.someone_answers_every_shift("live", action)
            self.monitor(2 * PATIENCE)

    @rule(name=versions, changes=st.lists(st.tuples(features, pauses), min_size=1, max_size=3))
    def features_break_or_are_mended(self, name, changes):
        broken = self.versions[name].broken
        for feature, blocks in changes:
            if broken.pop(feature, None) is None:
                broken[feature] = self.block
            self.monitor(blocks)
            self.the_pager_rings_for_each_live_fault_that_is_not_silenced()

    @rule(name=versions, feature=features)
    def a_feature_breaks_in_another_way(self, name, feature):
        version = self.versions[name]
        if feature in version.expected:
            version.broken[feature] = self.block
            version.end(feature)
            self.monitor(BLOCKS_PER_STEP, replaced=(version, FEATURES.index(feature)))

    @rule(name=versions, feature=features)
    def the_population_shifts(self, name, feature):
        self.versions[name].shifted.setdefault(feature, self.block)
        self.monitor(BLOCKS_PER_STEP)

    @rule(name=versions)
    def quality_falls_or_recovers(self, name):
        self.versions[name].has_decayed ^= True
        self.monitor(BLOCKS_PER_STEP)

    @rule()
    def an_hour_passes(self):
        self.database.clock.advance(HOUR)
        for version in self.versions.values():
            for fault in version.expected.values():
                fault.silent_hours = max(fault.silent_hours - 1, 0)
        self.each_fault_has_its_own_alert_in_the_right_state()
        self.monitor(PATIENCE)

    @rule(name=versions, action=st.sampled_from(["acknowledge", "silence"]))
    def someone_answers_every_shift(self, name, action):
        for alert in self.unresolved(self.versions[name]):
            if alert["cause"] == "shift":
                records.act(self.database, alert["id"], action, "ana", seconds=100 * HOUR)
        self.monitor(0)

    @rule(
        name=versions,
        which=st.integers(0, 2),
        action=st.sampled_from(["acknowledge", "silence", "unsilence", "accept and undo"]),
    )
    def someone_answers_a_fault(self, name, which, action):
        faults = list(self.versions[name].expected.items())
        if not faults:
            return
        subject, fault = faults[which % len(faults)]
        if action == "acknowledge":
            records.act(self.database, fault.alert_id, action, "ana")
            fault.acknowledged = True
        elif action == "accept and undo" and subject != QUALITY:
            records.act(self.database, fault.alert_id, "accept", "ana")
            records.act(self.database, fault.alert_id, "unaccept", "ana")
        elif action == "unsilence" and fault.silent_hours:
            records.act(self.database, fault.alert_id, action, "ana")
            fault.silent_hours = 0
        else:
            records.act(self.database, fault.alert_id, "silence", "ana", seconds=1.5 * HOUR)
            fault.silent_hours = 2
        # The answer shows before any monitor has run.
        self.each_fault_has_its_own_alert_in_the_right_state()
        self.monitor(0)

    @invariant()
    def each_fault_has_its_own_alert_in_the_right_state(self):
        for version in self.versions.values():
            alerts = [alert for alert in self.unresolved(version) if alert["cause"] != "shift"]
            subjects = [QUALITY if a["cause"] == "decay" else a["feature"] for a in alerts]
            assert sorted(subjects, key=str) == sorted(version.expected)
            for subject, alert in zip(subjects, alerts, strict=True):
                fault = version.expected[subject]
                fault.alert_id = fault.alert_id or alert["id"]
                assert alert["id"] == fault.alert_id
                assert alert["id"] not in version.ended_ids
                assert alert["kind"] in ("skew", QUALITY)
                assert (alert["scope"], alert["state"]) == (None, fault.state)

    @invariant()
    def the_pager_rings_for_each_live_fault_that_is_not_silenced(self):
        self.each_fault_has_its_own_alert_in_the_right_state()
        for version in self.versions.values():
            pages = {id for id, labels in version.ringing.items() if labels["severity"] == "page"}
            loud = {fault.alert_id for fault in version.expected.values() if not fault.silent_hours}
            assert pages == (loud if version.may_page else set())

    @invariant()
    def a_shift_is_reported_somewhere_and_never_pages(self):
        for version in self.versions.values():
            alerts = self.unresolved(version)
            reported = {part["feature"] for alert in alerts for part in (alert, *alert["related"])}
            # The shift of a mended feature is reported again from the block after the page's end.
            assert version.last_end == self.block or set(version.shifted) <= reported
            assert all(a["severity"] == "notice" for a in alerts if a["cause"] == "shift")

    @invariant()
    def whatever_mutes_an_alert_is_listed(self):
        with self.database.read() as transaction:
            listed = [silence["alert"] for silence in silences.read_silences(transaction)]
        alerts = [alert for version in self.versions.values() for alert in self.unresolved(version)]
        assert sorted(listed) == sorted(a["id"] for a in alerts if a["state"] == "silenced")


def test_the_life_cycle_hides_nothing(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/db", clock=ShiftedClock())) as database:
        run_state_machine_as_test(
            lambda: LifeCycle(database), settings=settings(max_examples=30, stateful_step_count=25)
        )
