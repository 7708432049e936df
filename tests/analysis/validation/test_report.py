"""The validation report: its figures, its signature, and what it must not show."""

import re
from contextlib import closing
from html import unescape

import numpy as np
import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from sklearn import metrics

import skewlight
from harness.ledger_rows import LedgerWriter
from harness.web import Client, serving
from skewlight.alerts.records import act
from skewlight.analysis.impact.listing import log_export
from skewlight.analysis.validation.report import ReportRequest, make_report
from skewlight.audit import accounts, entries, reviews
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealer import Sealer
from skewlight.cli.main import main
from skewlight.schema.errors import SkewlightError
from skewlight.store import tables
from skewlight.store.database import Database
from tests.quality import payments
from tests.quality.fairness import loans
from tests.quality.payments import DAY, START
from tests.support.logs import Log

MARKUP = "<script>alert(1)</script><!-- skewlight signature 1 "


def report_of(database, folder, **request):
    keys = Keys(database, folder / "keys")
    Sealer(database, keys).catch_up()
    return make_report(database, keys, "validator", ReportRequest(**request)).html.decode()


def words(markup):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def section(document, chapter, version=None):
    text = document.split(f'<h2 id="{chapter}">')[1].split("<h2")[0]
    return text.split(f"<h3>Version {version}</h3>")[1].split("<h3>Version")[0] if version else text


def cells(markup, title):
    """The first number in each further cell of the row with this title."""
    row = re.search(rf"<td[^>]*>{title}</td>(.*?)</tr>", markup, re.DOTALL)[1]
    numbers = (re.search(r"[\d.,]+", words(cell)) for cell in row.split("</td>"))
    return [float(match[0].replace(",", "")) for match in numbers if match]


def register_lender(function, folder, **options):
    training = loans.applicants(2_000, 0)[loans.FEATURES]
    return skewlight.register(
        f"{loans.__name__}:{function}", training, folder / "bundle", name="loans", **options
    )


@pytest.fixture
def store(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/report.db")) as opened:
        yield opened


@pytest.fixture(scope="module")
def lender(tmp_path_factory):
    """A log with a break that someone answered, verdicts, and a protected context field."""
    folder = tmp_path_factory.mktemp("lender")
    bundle = register_lender("approve", folder, protected=["creed"])
    rows = loans.applicants(3_000, 1, proxy=2)
    rows.loc[2_000:, "income"] += 40
    served = loans.approve(rows)
    labels = (np.random.default_rng(0).random(len(rows)) < served).astype(int)
    with closing(Database(f"sqlite:///{folder}/db")) as database:
        log = Log(database, bundle, folder, rate=0.1)
        log.feed_bytes(loans.event_lines(rows, served, labels.tolist()))
        [page] = [alert for alert in log.alerts() if alert["severity"] == "page"]
        act(database, page["id"], "acknowledge", "on-call", MARKUP)
        log_export(database, "owner", "the changed decisions of alert", page["id"])
        for record, verdict in [(1, "correct"), (2, "unsure"), (2, "incorrect")]:
            reviews.give_verdict(database, record, verdict, "reviewer", "About one applicant")
        yield log.seal(), folder, rows.assign(served=served)


def test_each_version_is_measured_on_its_mature_labels_in_the_period(store, tmp_path):
    expected = {}
    for version, offset in ("1", 0), ("2", 30 * DAY):
        rows, times, scores, labels = payments.traffic(6_000, 30, seed=int(version) + 1)
        times += offset
        writer = LedgerWriter(
            store, payments.register(tmp_path / version, version=version), prefix=f"{version}-"
        )
        has_label = times < START + 50 * DAY
        writer.predict(rows, times, scores).label(np.flatnonzero(has_label), labels[has_label])
        chosen = has_label & (times >= START + 10 * DAY)
        expected[version] = payments.truth(scores[chosen], labels[chosen])
    document = report_of(store, tmp_path, since=START + 10 * DAY)
    for version, truth in expected.items():
        figures = section(document, "discrimination", version)
        for title, name in ("AUC", "auc"), ("F1", "f1"), ("Precision", "precision"):
            assert cells(figures, title)[0] == pytest.approx(truth[name], abs=0.001)
        log_loss = cells(section(document, "calibration", version), "Log loss")[0]
        assert log_loss == pytest.approx(truth["log_loss"], abs=0.001)
        # Only the second version has predictions without labels.
        assert ("Estimate from" in words(figures)) == (version == "2")
    assert cells(section(document, "summary"), "2")[-3:] == [6_000, 4_000, 4_000]
    assert "2,000 predictions from 2026-02-24 00:00 have only an estimate" in words(document)
    assert "Version 1" not in report_of(store, tmp_path, since=START + 30 * DAY)
    with pytest.raises(SkewlightError, match="no prediction of payments in this period"):
        report_of(store, tmp_path, until=START)


@pytest.mark.parametrize("function", ["grade", "limit"])
def test_other_kinds_of_model(function, store, tmp_path):
    rows = loans.applicants(600, 1)
    served = getattr(loans, function)(rows)
    random = np.random.default_rng(0)
    if function == "grade":
        labels = (served.cumsum(axis=1) < random.random((len(rows), 1))).sum(axis=1)
        title, truth = "Accuracy", metrics.accuracy_score(labels, served.argmax(axis=1))
    else:
        labels = served + random.normal(size=len(rows))
        title, truth = "MAE", metrics.mean_absolute_error(labels, served)
    log = Log(store, register_lender(function, tmp_path, protected=["creed"]), tmp_path, rate=0.3)
    log.feed_bytes(loans.event_lines(rows, served, labels.tolist()))
    document = report_of(store, tmp_path)
    assert cells(section(document, "discrimination"), title)[0] == pytest.approx(truth, abs=0.001)
    live, _, training = cells(section(document, "influence"), "district")
    assert live == pytest.approx(training, rel=0.3)


def test_it_has_fairness_influence_incidents_and_verdicts(lender):
    log, folder, rows = lender
    document = report_of(log.database, folder)
    vorlons = rows[rows["creed"] == "Vorlon"]
    events, rate, *_ = cells(section(document, "fairness"), "Vorlon")
    assert events == len(vorlons)
    assert rate == pytest.approx(100 * (vorlons["served"] >= 0.5).mean(), abs=0.06)
    incidents = words(section(document, "incidents"))
    assert "break of income" in incidents
    assert "owner: Listed the decisions that it changed" in incidents
    assert "on-call: Acknowledged alert" in incidents
    verdicts = [
        cells(section(document, "verdicts"), row)
        for row in ("Flagged as rare", "Sampled at random")
    ]
    assert np.sum(verdicts, axis=0)[1:4].tolist() == [1, 1, 0]
    earlier = report_of(log.database, folder, until=loans.START + 10 * 1_000)
    assert "No alert paged" in section(earlier, "incidents")
    # Before the break no score is saturated, so the attributions are the model's linear terms.
    distances = rows["district"][:1_000] - log.bundle.manifest.baselines[0]["district"]
    live, error, _ = cells(section(earlier, "influence"), "district")
    assert live == pytest.approx(1.5 * distances.abs().mean(), abs=3 * error)


def test_it_shows_no_single_person_and_text_stays_text(lender):
    log, folder, _ = lender
    document = report_of(log.database, folder)
    assert not re.search(r"\be\d+\b|Tinyfolk|About one applicant", words(document))
    assert "<script" not in document
    assert MARKUP in unescape(document)
    assert not re.search(r'src=|href="[^#]|url\(', document)
    about_five = report_of(log.database, folder, until=loans.START + 10 * 5)
    assert cells(section(about_five, "discrimination"), "Accuracy") == []
    assert "Figures about fewer than 30 predictions are withheld" in about_five


def test_a_change_of_one_character_fails_the_check(lender, tmp_path):
    log, folder, _ = lender
    signed = report_of(log.database, folder).encode()
    path = tmp_path / "report.html"
    trusted = log.keys.public()

    def verifies(content):
        path.write_bytes(content)
        return verify_file(path, trusted).intact

    assert verifies(signed)
    block = signed.index(b"<!-- skewlight signature")
    for place in [*range(20), *range(20, block, 1_999), *range(block, len(signed))]:
        # The second change turns a small letter into a capital, which hexadecimal would accept.
        for change in 0x01, 0x20:
            changed = signed[:place] + bytes([signed[place] ^ change]) + signed[place + 1 :]
            assert not verifies(changed), changed[max(place - 40, 0) : place + 10]
    other = report_of(log.database, folder, since=loans.START).encode()
    with_other_block = signed[:block] + other[other.index(b"<!-- skewlight signature") :]
    for changed in signed + b"\n", b" " + signed, signed[:-1], signed[:block], with_other_block:
        assert not verifies(changed)


def test_the_command_and_python_log_a_report_that_verifies_without_the_database(lender, tmp_path):
    log, folder, _ = lender
    place = ["--db", str(log.database.url), "--keys", str(folder / "keys")]
    paths = [tmp_path / "command.html", tmp_path / "python.html"]
    made = CliRunner().invoke(main, ["validation-report", "--out", str(paths[0]), *place])
    assert made.exit_code == 0, made.output
    with skewlight.connect(folder / "db") as connection:
        connection.validation_report(paths[1], fairness=False, keys=folder / "keys")
    for path in paths:
        arguments = ["audit", "verify", str(path), "--public-key", str(log.keys.public_file)]
        checked = CliRunner().invoke(main, [*arguments, "--db", "sqlite:///absent/db"])
        assert "made this validation report on loans" in checked.output
    assert ["Vorlon" in path.read_text() for path in paths] == [True, False]
    with log.database.read() as transaction:
        logged = entries.read(transaction, ["validation"], 2)
    assert [entry["fairness"] for entry in logged] == [False, True]
    assert entries.in_words(logged[0]) == "Made a validation report on model loans"


def test_only_an_admin_downloads_fairness(lender):
    log, folder, _ = lender
    roles = "viewer", "reviewer", "admin"
    tokens = {role: accounts.add(log.database, role, role, "test") for role in roles}
    log.seal()
    with serving(log.database, keys=folder / "keys") as web:
        viewer, reviewer, admin = (
            Client(web.url, tokens[role]).post("/api/validation-reports") for role in roles
        )
    assert viewer.status_code == 403
    assert "made without protected values" in reviewer.text
    assert "Vorlon" not in reviewer.text
    assert "Vorlon" in admin.text


def test_a_report_from_a_changed_log_says_so_and_does_not_verify(store, tmp_path):
    rows = loans.applicants(100, 1)
    log = Log(store, register_lender("approve", tmp_path), tmp_path, rate=1)
    log.feed_bytes(loans.event_lines(rows, loans.approve(rows)))
    log.seal().execute(sa.update(tables.records).filter_by(id=1).values(event_id="other"))
    path = tmp_path / "report.html"
    path.write_bytes(report_of(store, tmp_path).encode())
    assert "The audit log was not intact" in path.read_text()
    [problem] = verify_file(path, log.keys.public()).problems
    assert "made from a log that was not intact" in problem
