from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval.context.dates import MAX_PERIODS, periods_in

WEDNESDAY = date(2024, 3, 13)


def read(query, today=WEDNESDAY):
    def shown(period):
        days = dict.fromkeys([period.first, period.last])
        return " ".join(f"{day:%m-%d}" if period.every_year else str(day) for day in days)

    return ", ".join(map(shown, periods_in(query, today)))


MEANINGS = {
    "2023-05-08": [
        "on May 8, 2023?", "May 8th 2023", "8 May 2023", "the 8th of May, 2023", "8 may,2023", "2023-05-08",
        "2023/5/8", "2023-05-08T10:00:00Z", "May 8 last year", "2023年5月8日", "在 2023 年 5 月 8 号",
        "二〇二三年五月八日", "去年5月8号", "２０２３年５月８日", "会议在2023-05-08举行",
    ],
    "2023-05-01 2023-05-31": [
        "in May 2023.", "MAY, 2023", "May of 2023", "mid-May 2023", "2023-05", "last May", "May last year",
        "the last week of May 2023", "2023年5月", "2023年五月份", "去年的5月",
    ],
    "2023-09-01 2023-09-30": ["Sept. 2023", "sep 2023"],
    "2023-01-01 2023-12-31": ["in 2023", "summer 2023", "last year", "a year ago", "2023年", "去年", "一年前"],
    "05-08": ["on May 8", "8th of may", "5月8日", "五月八号"],
    "02-29": ["February 29"],
    "05-01 05-31": ["in May", "during may", "early May", "5月", "我们五月份做了什么"],
    "12-01 12-31": ["the December release", "十二月"],
    "2024-03-13": ["today", "this morning", "今天"],
    "2024-03-12": ["Yesterday's call", "last night", "last Tuesday", "我昨天说了什么", "昨晚", "这周二"],
    "2024-03-11": ["the day before yesterday", "two days ago", "前天", "两天前"],
    "2024-03-10": ["3 days ago", "大前天", "上周日", "三天之前"],
    "2024-03-06": ["last Wednesday", "上周三", "上个星期三"],
    "2024-03-04 2024-03-10": ["last week", "last week's", "a week ago", "上周", "上个礼拜", "上週", "上周一共花了多少"],
    "2024-03-09 2024-03-10": ["last weekend", "上周末", "上个周末"],
    "2024-03-11 2024-03-17": ["this week", "本周", "这个星期"],
    "2024-02-01 2024-02-29": ["last month", "last February", "上个月", "一个月前"],
    "2023-12-01 2023-12-31": ["three months ago", "3个月前"],
    "2024-03-06 2024-03-13": ["in the last week", "the past 7 days", "最近一周", "过去7天"],
    "2023-05-01 2023-05-31, 2024-03-12": ["May 2023 or yesterday"],
    "": [
        "these 3 may fail", "it may be", "this may help", "What did June say?", "in April's room", "port 2023",
        "ZX-2023-05", "v2023.5.8", "logs/2023/05/08", "03/04/2025", "February 30th", "march 5 miles",
        "the last week of the trip", "the next week", "目前天气如何", "马上周五了", "3个月", "13月", "1990年代",
        "如今天下", "基本周期", "以前年轻的时候", "过去年收入",
    ],
}  # fmt: skip


@pytest.mark.parametrize(("query", "meaning"), [(q, m) for m, queries in MEANINGS.items() for q in queries])
def test_reads(query, meaning):
    assert read(query) == meaning


def test_the_ends_of_the_calendar_are_no_error():
    assert read("yesterday, 去年", date.min) == read("next week, 明天", date.max) == ""


def test_periods_are_bounded():
    assert len(periods_in("yesterday 昨天 " * 500, WEDNESDAY)) == MAX_PERIODS


WORDS = [
    "last", "past", "May", "0", "31", "2023", "0000", "year", "week", "ago", "of", "the", "ſep", "İn",
    *"十零两年月日前上周个-/,",
]  # fmt: skip


@given(st.lists(st.sampled_from(WORDS)), st.sampled_from(["", " "]), st.dates())
def test_any_mixture_gives_periods_that_run_forwards(words, space, today):
    assert all(period.first <= period.last for period in periods_in(space.join(words), today))
