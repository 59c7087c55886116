"""Checks of formats that are written from the standards' prose, with no regular expression of Eadem's."""

import calendar
import datetime
import ipaddress
import re
import string

import jsonschema

UNRESERVED = string.ascii_letters + string.digits + "-._~"
SUB_DELIMS = "!$&'()*+,;="


def is_date(text):
    """Python has no year 0, but the calendar repeats every 400 years."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", text, re.ASCII):
        return False
    year, month, day = map(int, text.split("-"))
    return 1 <= month <= 12 and 1 <= day <= calendar.monthrange(2000 + year % 400, month)[1]


def is_time(text, date=None):
    found = re.fullmatch(r"(\d\d):(\d\d):(\d\d)(?:\.\d+)?(?:[Zz]|([+-])(\d\d):(\d\d))", text, re.ASCII)
    if not found:
        return False
    hour, minute, second, hours, minutes = (int(found[n] or 0) for n in (1, 2, 3, 5, 6))
    if max(hour, hours) > 23 or max(minute, minutes) > 59 or second != 60:
        return max(hour, hours) <= 23 and max(minute, minutes, second) <= 59
    year, month, day = map(int, (date or "2000-01-01").split("-"))
    offset = datetime.timedelta(hours=hours, minutes=minutes) * (-1 if found[4] == "-" else 1)
    after = (
        datetime.datetime(2000 + year % 400, month, day, hour, minute)
        - offset
        + datetime.timedelta(minutes=1)
    )
    return after.time() == datetime.time() and (not date or after.day == 1)


def is_date_time(text):
    return is_date(text[:10]) and text[10:11] in ("T", "t") and is_time(text[11:], text[:10])


def is_address(text, kind):
    try:
        return bool(kind(text)) and "%" not in text
    except ValueError:
        return False


def is_ipv6(text):
    return is_address(text, ipaddress.IPv6Address)


def is_made_of(text, more):
    return set(re.sub("%[0-9A-Fa-f]{2}", "", text)) <= set(UNRESERVED + SUB_DELIMS + more)


def is_authority(text):
    user, _, rest = text.rpartition("@")
    host = re.sub(r":[0-9]*\Z", "", rest)
    if host[:1] + host[-1:] == "[]":
        future = re.fullmatch(r"\[[Vv][0-9A-Fa-f]+\.([^%]+)\]", host)
        return is_made_of(user, ":") and (is_made_of(future[1], ":") if future else is_ipv6(host[1:-1]))
    return is_made_of(user, ":") and is_made_of(host, "")


def is_uri_reference(text, absolute=False):
    rest, _, fragment = text.partition("#")
    path, _, query = rest.partition("?")
    if ":" in path.partition("/")[0]:
        scheme, _, path = path.partition(":")
        if not re.fullmatch("[A-Za-z][-+.A-Za-z0-9]*", scheme):
            return False
    elif absolute:
        return False
    if path.startswith("//"):
        authority, _, path = path[2:].partition("/")
        if not is_authority(authority):
            return False
    return is_made_of(path, ":@/") and is_made_of(query, ":@/?") and is_made_of(fragment, ":@/?")


def is_hostname(text):
    labels = text.split(".")
    plain = set(text) <= set(string.ascii_letters + string.digits + "-.")
    return plain and len(text) <= 253 and all(0 < len(x) < 64 and x == x.strip("-") for x in labels)


def checker_of(kind):
    """A validator's own checker, but with RFC 3339's leap seconds and year 0, which Python's dates lack."""
    checker = jsonschema.FormatChecker(())
    checker.checkers = dict(kind.FORMAT_CHECKER.checkers)
    for name, check in {"date": is_date, "time": is_time, "date-time": is_date_time}.items():
        checker.checks(name)(lambda value, check=check: not isinstance(value, str) or check(value))
    return checker


def is_past_python(reply):
    """Whether it has a valid date, time or duration that the datetime module may not hold."""
    return bool(re.search(r'"0000-|\d\d:\d\d:60|"P[0-9A-Z]*\d{7}', reply))
