"""A log's timestamps as seconds, however its country writes a date."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DATE_AND_TIME = (
    r"^(?:(?P<first>\d{1,4})[./-] ?(?P<second>\d{1,2})[./-] ?(?P<third>\d{1,4})\.?)?"
    r"(?:(?:^|[T, ]+)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[AP]M)?)?(?: ?UTC| ?GMT|Z)?$"
)


def seconds(column: Any) -> np.ndarray:
    """An Arrow array of times as [row, 2] seconds, under two readings of each date.

    The first reading takes a date to start with the day, and the second with the month. The two
    are equal where a date leaves no doubt. What is no time gives NaN.
    """
    if pa.types.is_string(column.type):
        column = pc.if_else(pc.equal(column, ""), None, column)
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return seconds(column.cast(pa.timestamp("ns", zone)))
        return _local_seconds(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        microseconds = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        values = microseconds.to_numpy(zero_copy_only=False) / 1e6
    elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    else:
        values = np.full(len(column), np.nan)
    return values[:, None].repeat(2, 1)


def _local_seconds(column: Any) -> np.ndarray:
    """The `seconds` of text that Arrow cannot parse, such as `31.1.2024 3:05 PM` or `15:05`."""
    match = pc.extract_regex(pc.ascii_upper(column), _DATE_AND_TIME)
    parts = [pc.replace_substring(part.fill_null(""), ",", ".") for part in match.flatten()]
    *digits, am_or_pm = parts
    lacks_date = pc.equal(digits[0], "")
    has_hour = pc.not_equal(digits[3], "")
    is_time_of_day = np.asarray(pc.and_(lacks_date, has_hour))
    first, second, third, hour, minute, seconds_in_minute = (
        np.asarray(pc.if_else(pc.equal(part, ""), "0", part).cast(pa.float64())) for part in digits
    )
    is_afternoon = np.asarray(pc.equal(am_or_pm, "PM"))
    hour = np.where(np.asarray(pc.equal(am_or_pm, "")), hour, hour % 12 + 12 * is_afternoon)
    time_of_day = hour * 3600 + minute * 60 + seconds_in_minute
    starts_with_year = first > 31
    year = np.where(starts_with_year, first, third + 2000 * (third < 100))
    readings = []
    for day, month in ((first, second), (second, first)):
        day = np.where(starts_with_year, third, day)
        month = np.where(starts_with_year, second, month)
        months = ((year - 1970) * 12 + month - 1).astype(int).astype("datetime64[M]")
        days = months.astype("datetime64[D]").astype(int) + day - 1
        readings.append(np.where((month >= 1) & (month <= 12), days * 86400 + time_of_day, np.nan))
    return np.where(is_time_of_day[:, None], time_of_day[:, None], np.column_stack(readings))
