from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.ingest.times import iso_time

moments = st.datetimes(datetime(1974, 1, 1), datetime(2190, 1, 1)).map(lambda own: own.replace(microsecond=0))
SPELLINGS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y/%m/%d %H:%M:%S",
    "%Y/%-m/%-d %-H:%M:%S",
    "%Y.%m.%d %H:%M:%S",
    "%d %B %Y %H:%M:%S",
    "%B %-d, %Y, %I:%M:%S %p",
    "%a, %d %b %Y %H:%M:%S",
    "%-I:%M:%S %p on %-d %B, %Y",
    "%d-%b-%Y %H:%M:%S",
    "%Y年%-m月%-d日 %H:%M:%S",
    "%Y年%m月%d日%-H时%-M分%-S秒",
]


def read(text, date_format=None):
    return datetime.fromisoformat(iso_time(text, date_format))


@given(moments, st.sampled_from(SPELLINGS))
def test_a_time_that_is_spelled_out_is_read(moment, spelling):
    assert read(moment.strftime(spelling)) == moment


@given(moments, st.sampled_from([1, 10**3, 10**6, 10**9]))
def test_a_count_since_1970_is_read_in_any_unit(moment, unit):
    moment = moment.replace(tzinfo=UTC)
    count = str(int(moment.timestamp()) * unit)
    try:
        assert read(count) == moment
    except ValueError as refusal:
        assert "a date or a count" in str(refusal)
        assert not 1983 <= moment.year <= 2032


@given(
    st.datetimes(datetime(2020, 1, 1), datetime(2039, 1, 1)),
    st.sampled_from(["%Y%m%d%H", "%Y%m%d%H%M", "%y%m%d%H%M", "%y%m%d%H%M%S", "%Y%m%d%H%M%S"]),
)
def test_a_date_in_digits_alone_is_not_taken_for_a_count(moment, spelling):
    with pytest.raises(ValueError, match="--date-format %"):
        iso_time(moment.strftime(spelling))


@given(
    moments,
    st.sampled_from(
        ["%Y/%-m/%-d {}%-I:%M:%S", "%Y年%-m月%-d日 星期二 {}%-I点%M分%S秒", "%Y-%m-%d %I:%M:%S {}"]
    ),
)
def test_a_chinese_clock_of_twelve_hours(moment, spelling):
    assert read(moment.strftime(spelling).format("上午" if moment.hour < 12 else "下午")) == moment


@given(moments, st.sampled_from(["%d/%m/%Y", "%m/%d/%Y %H:%M", "%-d.%-m.%Y", "%-m-%-d-%Y %-I:%M %p"]))
def test_day_and_month_are_never_guessed(moment, spelling):
    text = moment.strftime(spelling)
    if moment.day > 12 or moment.day == moment.month:
        assert read(text).date() == moment.date()
    else:
        with pytest.raises(ValueError, match=r"is ambiguous.*--date-format") as refusal:
            read(text)
        suggested = str(refusal.value).split("'")[-2]
        assert {read(text, suggested).day, read(text, suggested).month} == {moment.day, moment.month}
    assert read(text, spelling.replace("%-", "%")).date() == moment.date()


@pytest.mark.parametrize(
    "text",
    [
        "2025-03-04T09:30:00+08:00",
        "Tue Mar 04 2025 09:30:00 GMT+0800 (China Standard Time)",
        "4 March 2025 09:30 UTC+8",
        "Tue, 04 Mar 2025 01:30:00 GMT",
        "2025-03-04 01:30:00 UTC",
        "1741051800.0",
        "2025-03-04 09:30 (UTC+8)",
        "2025-03-04 09:30 (GMT+08:00)",
        "2025-03-04 09:30:00 +0800 CST",
        "2025-03-04T09:30:00+08:00[Asia/Shanghai]",
        "2025年3月4日 09:30:00 +08:00",
        "March 4, 2025 1am -0030",
    ],
)
def test_a_zone_counts(text):
    assert read(text) == datetime(2025, 3, 4, 9, 30, tzinfo=timezone(timedelta(hours=8)))


@pytest.mark.parametrize(
    ("text", "date_format", "expected"),
    [
        ("20250304", None, "2025-03-04T00:00:00"),
        ("04-Mar-25", None, "2025-03-04T00:00:00"),
        ("3/25/25", None, "2025-03-25T00:00:00"),
        ("2025年3月4日 下午3点", None, "2025-03-04T15:00:00"),
        ("2025年3月4日（周二）晚上8点半", None, "2025-03-04T20:30:00"),
        ("03/04/2025 9:30", "%d/%m/%Y", "2025-04-03T09:30:00"),
        ("03/04/2025", "%d/%m/%Y %H:%M:%S", "2025-04-03T00:00:00"),
        ("45720.5", "spreadsheet", "2025-03-04T12:00:00+00:00"),
        ("0", "epoch", "1970-01-01T00:00:00+00:00"),
        ("2025-03-04", "%d/%m/%Y", "2025-03-04T00:00:00"),
    ],
)
def test_other_forms(text, date_format, expected):
    assert iso_time(text, date_format) == expected


@pytest.mark.parametrize(
    "text",
    [
        "45720",
        "2025",
        "20250304093000",
        "March 4",
        "March 2025",
        "09:30",
        "25/03/24",
        "4 March 2025 9:30 CST",
        "1.74108E+09",
        "2025-03-04 09.30",
        "2025-03-04+08:00",
        "2025-03-04-05:00",
        "2025-03-04 09:30 (PST)",
        "2025-03-04 9:30 +99",
        "2025年3月4日 下午",
        "2025年3月4日 晚上12点",
    ],
)
def test_what_would_be_a_guess_names_the_flag(text):
    with pytest.raises(ValueError, match="--date-format"):
        iso_time(text)


@given(st.text("0123456789 /-.:,+TZaMmprE年月日") | st.text())
def test_any_text_is_read_or_refused_with_a_remedy(text):
    try:
        assert read(text)
    except ValueError as refusal:
        assert "--date-format" in str(refusal) or len(text) > 100
