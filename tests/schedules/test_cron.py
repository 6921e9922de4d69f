import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from flask_jerb.errors import ConfigError
from flask_jerb.schedules.cron import Cron
from tests.support.project import Project

FRIDAY = "2027-01-01 12:00"


def at(text, zone="UTC"):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone))


def slots(cron, start, count, form="%m-%d %H:%M%z"):
    moment, found = at(start, cron.timezone), []
    for _ in range(count):
        moment = cron.next_after(moment)
        found.append(moment.strftime(form))
    return found


def test_six_fields_put_seconds_first():
    assert slots(Cron("1/10 * * * * *"), FRIDAY, 3, "%X") == ["12:00:01", "12:00:11", "12:00:21"]


@pytest.mark.parametrize(
    ("expression", "dialect", "days"),
    [
        ("0 0 9 * * MON", None, "01-04 01-11 01-18"),
        ("0 9 * * monday", None, "01-04 01-11 01-18"),
        ("0 9 * * 1", None, "01-04 01-11 01-18"),
        ("0 0 9 * * 1", "crontab", "01-04 01-11 01-18"),
        ("0 0 9 * * 1", " Quartz ", "01-03 01-10 01-17"),
        ("0 0 9 * * 7", "crontab", "01-03 01-10 01-17"),
        ("0 0 9 ? * 7", "quartz", "01-02 01-09 01-16"),
        ("0 0 9 * * 0", None, "01-03 01-10 01-17"),
        ("0 0 9 * * 1-7", None, "01-02 01-03 01-04"),
        ("0 0 9 * * */2", None, "01-02 01-03 01-05"),
        ("0 9 * * sat-mon", None, "01-02 01-03 01-04 01-09"),
        ("0 9 * * 6-7", None, "01-02 01-03 01-09"),
        ("0 9 * * tues, Thurs", None, "01-05 01-07 01-12"),
        ("0 9 * * MON-MON", None, "01-04 01-11"),
        ("0 9 13 * FRI", None, "01-08 01-13 01-15"),
        ("0 0 9 13 * FRI", "quartz", "08-13 10-13"),
        ("0 9 */2 * MON", None, "01-11 01-25 02-01"),
        ("0 9 20 * MON#1", None, "01-04 01-20 02-01"),
        ("0 9 31 2 MON", None, "02-01 02-08"),
        ("0 9 L * ?", None, "01-31 02-28 03-31"),
        ("0 9 15,l * *", None, "01-15 01-31 02-15"),
        ("0 9 LW * *", None, "01-29 02-26 03-31 04-30"),
        ("0 9 16W * *", None, "01-15 02-16"),
        ("0 9 * * 5L", None, "01-29 02-26"),
        ("0 9 * * L5", None, "01-29 02-26"),
        ("0 0 9 ? * 6L", "quartz", "01-29 02-26"),
        ("0 0 9 ? * 6#3", "quartz", "01-15 02-19"),
        ("0 0 9 ? * friL", None, "01-29 02-26"),
        ("0 0 9 L-2 * ?", None, "01-29 02-26 03-29"),
        ("0 0 9 L-30 * ?", None, "03-01 05-01"),
        ("0 0 9 L-1W * ?", None, "01-29 02-26 03-30"),
        ("0 0 9 1W 5 ?", None, "05-03"),
        ("0 0 9 2,16W,L * ?", None, "01-02 01-15 01-31 02-02"),
        ("0 0 9 ? * MON,FRI#2", None, "01-04 01-08 01-11 01-18"),
        ("0 0 9 /10 * ?", None, "01-11 01-21 01-31 02-01"),
        ("0 0 9 30-2 * ?", None, "01-02 01-30 01-31 02-01"),
        ("0 0 9 1 NOV-FEB/2 ?", None, "11-01 01-01 11-01"),
        ("0 0 9 13 * 5", "spring", "08-13 10-13"),
        ("0 0 9 * * */2", "spring", "01-03 01-04 01-06 01-08"),
        ("0 0 9 ? * 5#2", "spring", "01-08 02-12"),
        ("0 0 9 * * THUL", "spring", "01-28 02-25"),
        ("0 9 1 September,jul *", None, "07-01 09-01"),
        ("0 9-9 1 MAR-3 *", None, "03-01 03-01"),
        ("\t0  09\u00a0* *  Mon - Tue\n", None, "01-04 01-05 01-11"),
        ("@daily", None, "01-02 01-03"),
        (" @WEEKLY ", "quartz", "01-03 01-10"),
        ("@monthly", None, "02-01 03-01"),
        ("@yearly", None, "01-01"),
    ],
)
def test_days(expression, dialect, days):
    expected = days.split()
    assert slots(Cron(expression, dialect=dialect), FRIDAY, len(expected), "%m-%d") == expected


@pytest.mark.parametrize(
    ("expression", "dialect", "times"),
    [
        ("0 15 /1 * * ?", None, "12:15 13:15 14:15"),
        ("0 /35 * * * ?", None, "12:35 13:00 13:35"),
        ("0 /5 * * *", None, "15:00 20:00 00:00"),
        ("0 * /7 * * ?", "quartz", "14:00 14:01"),
        ("* / 20 * * * *", None, "12:20 12:40"),
        ("0 23/2 * * *", None, "23:00 23:00"),
        ("59/5 * * * *", None, "12:59 13:59"),
        ("0 22-4/3 * * *", None, "22:00 01:00 04:00 22:00"),
        ("0 14-14 * * *", None, "14:00 14:00"),
        ("0 14-14/2,0-0 * * *", None, "14:00 00:00 14:00"),
        ("5,* 12 * * *", None, "12:01 12:02"),
    ],
)
def test_steps(expression, dialect, times):
    expected = times.split()
    assert slots(Cron(expression, dialect=dialect), FRIDAY, len(expected), "%H:%M") == expected


@pytest.mark.parametrize("expression", ["0 0 9 * * 1", "0 0 9 ? * 2#1 *", "0 0 9 13 * FRI"])
def test_an_expression_with_two_readings_needs_a_dialect(expression):
    with pytest.raises(ConfigError, match='dialect="crontab": At 09:00.*dialect="quartz": At'):
        Cron(expression)


def test_both_readings_are_shown():
    with pytest.raises(ConfigError, match="crontab.*Monday.*quartz.*Sunday"):
        Cron("0 0 9 * * 1")


def test_five_fields_are_never_read_as_quartz():
    with pytest.raises(ConfigError, match="put seconds first"):
        Cron("0 9 * * 1", dialect="quartz")


def test_a_time_of_day_fires_once_when_clocks_go_back():
    cron = Cron("30 1 * * *", "America/New_York")
    assert slots(cron, "2026-10-31 12:00", 2) == ["11-01 01:30-0400", "11-02 01:30-0500"]
    restart = at("2026-11-01 01:10", "America/New_York").replace(fold=1)
    assert cron.next_after(restart).isoformat() == "2026-11-02T01:30:00-05:00"
    assert cron.previous_before(restart).isoformat() == "2026-11-01T01:30:00-04:00"


def test_a_skipped_time_fires_as_the_gap_ends():
    cron = Cron("30 2 * * *", "America/New_York")
    assert slots(cron, "2027-03-13 12:00", 2) == ["03-14 03:00-0400", "03-15 02:30-0400"]


def test_an_interval_stays_even_through_clock_changes():
    back = slots(Cron("*/30 * * * *", "Europe/Berlin"), "2026-10-25 01:45", 5, "%H:%M%z")
    assert back == ["02:00+0200", "02:30+0200", "02:00+0100", "02:30+0100", "03:00+0100"]
    forward = slots(Cron("30 * * * *", "Europe/Berlin"), "2027-03-28 01:00", 2, "%H:%M%z")
    assert forward == ["01:30+0100", "03:30+0200"]


def test_a_year_bounds_the_schedule():
    assert Cron("0 0 0 1 1 * 2020").next_after(at(FRIDAY)) is None
    assert Cron("0 0 0 1 1 * 2020").previous_before(at(FRIDAY)) == at("2020-01-01")
    assert Cron("0 0 0 1 1 * 2199").next_after(at(FRIDAY)) == at("2199-01-01")
    assert Cron("0 0 0 1 1 * 2199").previous_before(at(FRIDAY)) is None
    assert Cron("@daily", "Asia/Tokyo").next_after(datetime.max.replace(tzinfo=UTC)) is None


@pytest.mark.parametrize(
    ("field", "years"),
    [
        ("2098-2101", "2098 2099 2100 2101"),
        ("2030,2150", "2030 2150"),
        ("2090/50", "2090 2140 2190"),
        ("*/100", "2070 2170"),
    ],
)
def test_years(field, years):
    cron = Cron(f"0 0 0 L 2 * {field}")
    assert slots(cron, FRIDAY, len(years.split()), "%Y") == years.split()
    assert [f"{slot:%Y}" for slot in cron.latest(at(FRIDAY), at("2300-01-01"), 9)] == years.split()


def test_a_search_is_not_disturbed_by_another_that_interrupts_it():
    cron = Cron("0 9 * * *")

    def search_elsewhere(frame, event, argument):
        """Act as another thread would, before every function call of the first search."""
        cron.next_after(at("2040-01-01"))

    tracer = sys.gettrace()
    sys.settrace(search_elsewhere)
    try:
        found = cron.next_after(at(FRIDAY))
    finally:
        sys.settrace(tracer)
    assert found == at("2027-01-02 09:00")


def test_croniter_is_imported_only_for_a_cron_expression(tmp_path):
    program = """
import sys, flask, flask_jerb
jerb = flask_jerb.Jerb(flask.Flask("shop", instance_path=sys.argv[1]))
@jerb.every(60)
def poll(): ...
print("croniter" in sys.modules)
@jerb.cron("@daily")
def purge(): ...
print("croniter" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert printed.split() == ["False", "True"]


def test_a_job_may_build_the_first_cron_in_a_native_thread(tmp_path):
    source = """
    @jerb.job(retries=0)
    def describe():
        import gevent
        return gevent.get_hub().threadpool.apply(lambda: Cron("0 9 * * *").describe())
    """
    with closing(Project(tmp_path, {})) as project:
        job = project.write(source).describe.delay()
        project.burst()
        assert job.wait(0) == "At 09:00"


def test_rare_dates_are_found():
    cron = Cron("0 0 0 29 2 MON", dialect="quartz")
    assert slots(cron, FRIDAY, 3, "%Y") == ["2044", "2072", "2112"]


def test_fractions_of_a_second_count():
    cron, noon, tick = Cron("0 12 * * *"), at(FRIDAY), timedelta(microseconds=1)
    assert cron.next_after(noon - tick) == cron.previous_before(noon + tick) == noon
    assert cron.next_after(noon) == noon + timedelta(days=1)
    assert cron.previous_before(noon) == noon - timedelta(days=1)


def test_the_latest_slots_of_a_long_gap():
    cron, now = Cron("* * * * * *"), at(FRIDAY)
    second = timedelta(seconds=1)
    assert cron.latest(at("1990-01-01"), now, 3) == [now - 2 * second, now - second, now]
    assert cron.latest(now - second, now, 3) == [now]
    assert cron.latest(now, now, 3) == cron.latest(at("1990-01-01"), now, 0) == []


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("0 0 31 2 *", "'0 0 31 2 \\*': it never fires"),
        ("0 0 0 29 2 * 2027", "never fires"),
        ("", "0 fields"),
        ("* * * *", "4 fields"),
        ("* " * 8, "8 fields"),
        ("60 * * * *", "minute must be 0 to 59, not '60'"),
        ("0 24 * * *", "hour"),
        ("0 0 0 * *", "day of the month"),
        ("0 0 L-31 * *", "L-1 to L-30"),
        ("0 0 1-15W * *", "day of the month"),
        ("* /5 * * * *", "one field or two"),
        ("0 0 * MARCHX *", "JAN to DEC"),
        ("0 0 * * 8", "weekday"),
        ("0 0 * * MON#6", "weekday"),
        ("0 0 0 * * * 2030-2020", "2030-2020"),
        ("*/0 * * * *", "step"),
        ("*/90 * * * *", "step in the minute must be 1 to 60"),
        ("R * * * *", "minute"),
        ("H * * * *", "minute"),
        ("1,,2 * * * *", "minute"),
        ("\u0663 * * * *", "minute"),
        ("\x00 * * * *", "minute"),
        ("9" * 900 + " * * * *", "minute"),
        ("@dayly", "'@daily'"),
        ("@reboot", "no such shorthand"),
        pytest.param("1," * 500_000 + "1 * * * *", "at most 1000 characters", id="huge"),
        (None, "text"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_cause(expression, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        Cron(expression)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("@every 5m", "Use a step"),
        ("Daily", "Did you mean '@daily'"),
        ("*****", "1 field. .*spaces between"),
        ("0 18 ? * MON-FRI *", "seconds come first"),
        ("0 0 30W 2 *", "never fires"),
    ],
)
def test_syntax_from_another_scheduler_gets_advice(expression, advice):
    with pytest.raises(ConfigError, match=advice):
        Cron(expression)


@pytest.mark.parametrize("fields", ["15 8 * * *", "0 15 8 ? * MON", "0 0 0 1 1 * 2031", "@daily"])
@pytest.mark.parametrize(
    ("line", "zone"),
    [
        ("{} Europe/Lisbon", "Europe/Lisbon"),
        ("europe/lisbon {}", "Europe/Lisbon"),
        ("{} America/Port-au-Prince", "America/Port-au-Prince"),
        ("{} America/New York", "America/New_York"),
        ("{} (UTC)", "UTC"),
        ("CRON_TZ=Asia/Tokyo {}", "Asia/Tokyo"),
        ('tz = "Asia/Tokyo"\n{}', "Asia/Tokyo"),
        ("{} TZ=Etc/GMT-2", "Etc/GMT-2"),
    ],
)
def test_a_zone_in_the_expression_is_refused_with_what_to_write(line, zone, fields):
    with pytest.raises(ConfigError) as caught:
        Cron(line.format(fields))
    assert str(caught.value).endswith(f"Write '{fields}', and give the zone as timezone='{zone}'.")


@pytest.mark.parametrize("zone", ["Europe/Lisbom", "PST", "cest", "UTC+2", "-05:00", "TZ=Mars"])
def test_an_unknown_zone_in_the_expression_is_named_too(zone):
    with pytest.raises(ConfigError, match=r"Write '15 8 \* \* \*'.* timezone=. Unknown time zone"):
        Cron(f"15 8 * * * {zone}")


@pytest.mark.parametrize(
    "expression", ["0 9 * * WET", "0 0 9 * * MON/FRI", "0 0 9 * * LAST", "0 0 9 * * 1 -8"]
)
def test_a_wrong_weekday_is_not_taken_for_a_zone(expression):
    with pytest.raises(ConfigError, match="the weekday must be"):
        Cron(expression)


@pytest.mark.parametrize("zone", ["PST", "GMT+2", "UTC+2"])
def test_no_zone_with_other_times_is_suggested(zone):
    with pytest.raises(ConfigError, match="Give a name such as"):
        Cron("@daily", zone)


def test_the_weekday_nearest_a_day_skips_months_without_that_day():
    february = datetime.fromisoformat("2030-02-01T00:00Z")
    cron = Cron("* * 31W * *")
    slot = cron.next_after(february)
    assert f"{slot:%m-%d %H:%M}" == "03-29 00:00"
    assert f"{cron.previous_before(slot):%m-%d %H:%M}" == "01-31 23:59"
    assert f"{Cron('0 0 LW * *').next_after(february):%m-%d}" == "02-28"
    assert Cron("0 0 29W 2 *").next_after(february).year == 2032


def test_quartz_has_no_weekday_zero():
    with pytest.raises(ConfigError, match="weekday must be 1 to 7"):
        Cron("0 0 9 * * 0", dialect="quartz")


def test_an_unknown_dialect_is_refused():
    with pytest.raises(ConfigError, match="'quartz' or 'spring', not 'jenkins'"):
        Cron("@daily", dialect="jenkins")


@pytest.mark.parametrize(
    "zone", [" america/new york", "AMERICA/NEW_YORK", ZoneInfo("America/New_York")]
)
def test_spellings_give_equal_schedules(zone):
    cron = Cron(" 0  9 * * mon , fri", zone)
    assert (cron.expression, cron.timezone) == ("0 9 * * MON,FRI", "America/New_York")
    assert {cron} == {Cron("0 9 * * MON,FRI", "America/New_York")}
    assert Cron("@daily", UTC) == Cron("@Daily", "utc") == Cron("@daily")


@pytest.mark.parametrize(
    ("zone", "cause"),
    [
        ("Europe/Berlim", "'Europe/Berlim'. Did you mean 'Europe/Berlin'"),
        ("../UTC", "Unknown time zone"),
        ("Europe", "Unknown time zone"),
        ("localtime", "Unknown time zone"),
        (timezone(timedelta(hours=2)), "Unknown time zone"),
        (2, "a name such as"),
    ],
)
def test_an_unknown_zone_is_refused_by_name(zone, cause):
    with pytest.raises(ConfigError, match=cause):
        Cron("@daily", zone)


def test_a_naive_time_is_refused():
    with pytest.raises(ConfigError, match="time zone"):
        Cron("@daily").next_after(datetime(2027, 1, 1))


@pytest.mark.parametrize(
    ("expression", "dialect", "words"),
    [
        ("0 9 * * monday-friday", None, "At 09:00, Monday through Friday"),
        ("0 0 9 ? * 2-6", "quartz", "At 09:00, Monday through Friday"),
        ("0 0 9 * * 1", "crontab", "At 09:00, only on Monday"),
        ("0 0 9 * * 1", "quartz", "At 09:00, only on Sunday"),
        ("0 0 9 13 * FRI", "quartz", "At 09:00, on day 13 of the month, only on Friday"),
        ("0 0 9 ? * 6L", "quartz", "At 09:00, on the last Friday of the month"),
        ("*/5 * * * *", None, "Every 5 minutes"),
        ("@daily", None, "At 00:00"),
        ("* * * * * *", None, "Every second"),
        ("0 */2 * * *", None, "Every 2 hours"),
        ("*/45 * * * *", None, "At minutes 0 and 45 of the hour"),
        ("*/60 * * * *", None, "Every hour"),
        ("*/25 * * * * *", None, "At seconds 0, 25 and 50 of the minute"),
        ("0 */7 * * *", None, "At 00:00, 07:00, 14:00 and 21:00"),
        ("*/15 9-17 * * *", None, "Every 15 minutes, from 09:00 to 17:59"),
        ("0 0 */10 * *", None, "At 00:00, on days 1, 11, 21 and 31 of the month"),
        ("0 0 0 * 7/6 ? 2030", None, "At 00:00, only in July, only in 2030"),
        ("0 0 L-2 * *", None, "At 00:00, on the day 2 before the last day of the month"),
    ],
)
def test_description(expression, dialect, words):
    assert Cron(expression, dialect=dialect).describe() == words


def test_description_says_whether_day_and_weekday_must_both_match():
    assert ", or on Friday" in Cron("0 9 13 * FRI").describe()
    assert ", or on the first Monday" in Cron("0 9 20 * MON#1").describe()
