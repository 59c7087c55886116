"""The Jinja interpreter: against Jinja2 under transformers' settings, then its marks and its limits."""

import json
import unicodedata

import pytest
from support.template_snippets import MALFORMED, RAISING, RENDERED, VARIABLES, random_templates
from support.templates import ERR_ARG, ERR_FORMAT, ERR_UNSUPPORTED, drive, jinja, shown


def render(source, variables=VARIABLES, **limits):
    return drive([{"source": source, "marked": variables, **limits}])[0]


def both(sources, variables=VARIABLES):
    """(source, our answer, Jinja2's) for each source."""
    answers = drive([{"source": source, "marked": variables} for source in sources])
    return list(zip(sources, answers, jinja(sources, variables), strict=True))


def test_snippets_render_as_in_jinja2():
    assert [case for case in both(RENDERED) if case[1].get("text") != case[2]] == []


@pytest.mark.parametrize(
    ("sources", "status"), [(RAISING, ERR_ARG), (MALFORMED, ERR_FORMAT)], ids=["run", "syntax"]
)
def test_what_jinja2_rejects_is_rejected(sources, status):
    assert [
        case for case in both(sources) if case[1].get("status") != status or isinstance(case[2], str)
    ] == []


@pytest.mark.parametrize(("seed", "count"), [(1, 2000), pytest.param(2, 40000, marks=pytest.mark.full)])
def test_random_templates(seed, count):
    cases = both(list(random_templates(seed, count)))
    rendered = [case for case in cases if isinstance(case[2], str)]
    compared = [case for case in rendered if case[1].get("status") != ERR_UNSUPPORTED]
    assert [case for case in compared if case[1].get("text") != case[2]] == []
    assert [case for case in cases if "text" in case[1] and not isinstance(case[2], str)] == []
    assert len(rendered) > 0.5 * count
    assert len(compared) > 0.99 * len(rendered)


def test_case_and_classes_of_every_old_character():
    """Unicode 3.2's characters of unchanged category, but for two that gained a capital in Unicode 16."""
    old = unicodedata.ucd_3_2_0
    known = [c for c in map(chr, range(0x3400)) if old.category(c) == unicodedata.category(c) != "Cn"]
    known = [c for c in [*known, *"ﬀﬃﬓＡａ𐐀𐐨"] if all(old.category(o) != "Cn" for o in c.upper() + c.lower())]
    known = [c for c in known if c not in "ƛɤ"]
    source = (
        "{% for c in all %}{{ [c, c.upper(), c.lower(), c.isalpha(), c.isalnum(), c.islower(), c.isupper(),"
        " c.isspace(), c.splitlines(), ('a' + c + 'a').title(), ('aΣ' + c + 'a').lower()] }}\n{% endfor %}"
    )
    [(_, answer, expected)] = both([source], {"all": known})
    pairs = zip(answer["text"].split("\n"), expected.split("\n"), strict=True)
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("{{ s|wordwrap }}", "the filter 'wordwrap'"),
        ("{{ l|map('center')|list }}", "the filter 'center'"),
        ("{{ s is filter }}", "the test 'filter'"),
        ("{{ s.zfill(3) }}", "calling 'zfill'"),
        ("{{ lipsum() }}", "calling 'lipsum'"),
        ("{{ n.real }}", "the attribute 'real'"),
        ("{% block a %}{% endblock %}", "the tag 'block'"),
        ("{% for i in l recursive %}{% endfor %}", "a recursive loop"),
        ("{{ l|select }}", "printing a generator"),
        ("{% set g = l|select %}{{ g|first }}{{ g|list }}", "resuming a generator"),
        ("{{ 2 ** 64 }}", "beyond 64 bits"),
        ("{{ 99999999999999999999 }}", "beyond 64 bits"),
        ("{{ x ** 2 }}", "'**' on"),
        ("{{ -2 ** n }}", "'**' on"),
        ("{{ x * 1e308 }}", "not finite"),
        ("{{ '%x' % n }}", "the format '%x'"),
        ("{{ '{:3}'.format(n) }}", "the format '{:'"),
        ("{{ strftime_now('%U') }}", "the format '%U'"),
        ("{{ s is sameas s }}", "'sameas' on a string"),
        ("{{ (s|safe).replace('a', '<') }}", "'replace' on a safe string"),
        ("{{ '٣'|int }}", "the digit U+0663"),
        ("{{ é }}", "'é' outside a string"),
        (
            "{% set a = namespace() %}{% for i in l %}{% set a.l = loop %}{% endfor %}{{ a.l.index }}",
            "after its loop has ended",
        ),
        (
            "{% set a = namespace() %}{% with %}{% macro f() %}{% endmacro %}{% set a.f = f %}{% endwith %}"
            "{{ a.f() }}",
            "after the block that defines it",
        ),
    ],
)
def test_what_we_lack_is_refused_by_name_and_line(source, named):
    [(_, answer, expected)] = both(["\r\n{# \n #}" + source])
    assert isinstance(expected, str)
    assert answer["status"] == ERR_UNSUPPORTED
    assert answer["error"].startswith("line 3: unsupported: ")
    assert named in answer["error"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n{{ raise_exception('Roles must\\nalternate: ' ~ n) }}", "Roles must alternate: 3"),
        ("{{ 'a'\n + m[1].content\n }}", "line 2: cannot apply '+' to a string and none"),
        ("{% macro f() %}\n{{ d.call.name }}{% endmacro %}\n{{ f() }}", "line 2: 'call' is undefined"),
        ("{% if n %}\n{% endfor %}", "line 2: expected 'endif', not 'endfor'"),
        ("\n{{ 'a }}\n\n", "line 2: the string does not end"),
    ],
)
def test_messages(source, message):
    assert render(source)["error"] == message


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<{{ u }}{{ own }}{{ u }}{{ u }}>", "<«é b»<s>«é bé b»>"),
        ("{{ '<' + u + '>' ~ n ~ 1 }}", "<«é b»>«3»1"),
        ("{{ mixed[1:4] }}|{{ mixed[2] }}|{{ mixed[::-1] }}", "<«é »|«é»| >«b é»< "),
        ("{{ mixed|trim }}|{{ mixed.strip(' <é>') }}", "<«é b»>|«b»"),
        ("{{ mixed.split()|join('+') }}|{{ '-'.join(mixed.partition(' b')) }}", "<«é»+«b»>| <«é»-« b»-> "),
        ("{{ u.replace(' ', '<i>') }}|{{ '<x>'|replace('x', u) }}", "«é»<i>«b»|<«é b»>"),
        ("{{ mixed|upper }}|{{ mixed|title }}|{{ ('ß' ~ u).upper() }}", " <«É B»> | <«É B»> |SS«É B»"),
        ("{{ mixed|tojson(true) }}|{{ u|tojson }}", '" <«\\u00e9 b»> "|«"é b"»'),
        ("{{ o|tojson(indent=1) }}", '«{\n "k": [\n  null,\n  true\n ]\n}»'),
        ("{{ {'own': o.k, u: 1}|tojson }}", '{"own": «[null, true]», «"é b"»: 1}'),
        ("{{ o }}|{{ [mixed, u] }}", "«{'k': [None, True]}»|[' <«é b»> ', «'é b'»]"),
        ("{% for k in o %}<{{ k }}>{% endfor %}{{ (o|dictsort)[0][0] }}", "<«k»>«k»"),
        ("{{ '<%s|%4s|%d>' % (u, u, n) }}{{ '<{}>'.format(mixed) }}", "<«é b»| «é b»|«3»>< <«é b»> >"),
        ("{{ form % '<s>' }}|{{ strftime_now(u ~ '%Y') }}", "«[»<s>«]»|«é b»2024"),
        ("{{ n + 1 }}|{{ (n ~ '')|int }}|{{ u|length }}", "«4»|«3»|3"),
        ("{% macro f(a) %}<{{ a }}>{% endmacro %}{{ f(f(u))[1:] }}", "<«é b»>>"),
        ("{% set a | trim %} <{{ u }}{% endset %}{{ a * 2 }}", "<«é b»<«é b»"),
        ("{% filter indent(1) %}<\n{{ two }}{% endfilter %}", "<\n «1\n» «<»"),
        ("{{ '<'|safe + two }}", "<«1\n&lt;»"),
        ("{% for c in mixed|trim %}{{ c }},{% endfor %}", "<,«é»,« »,«b»,>,"),
        ("{{ {'é b': '<s>'}[u] }}{{ nothing|default(u) }}", "<s>«é b»"),
    ],
)
def test_origin(source, expected):
    marked = {"u": "é b", "n": 3, "o": {"k": [None, True]}, "two": "1\n<", "form": "[%s]"}
    answer = render("{% set mixed = ' <' + u + '> ' %}" + source, marked, plain={"own": "<s>", "u": "hidden"})
    assert shown(answer) == expected


def test_origin_in_random_templates():
    """Only the input has Greek letters and only templates have <, so each must come out as it went in."""
    variables = {**VARIABLES, "s": " λ, λλ\n", "w": "λ,λ", "d": {"λ": "λ"}, "m": [{"role": "λ"}]}
    answers = drive([{"source": source, "marked": variables} for source in random_templates(3, 4000)])
    pieces = [shown(answer).replace("»", "«").split("«") for answer in answers if "text" in answer]
    plain, marked = ("".join("".join(parts[side::2]) for parts in pieces).lower() for side in (0, 1))
    assert "λ" not in plain
    assert "<" not in marked
    assert marked.count("λ") > 1000
    assert plain.count("<") > 50


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


GROW = "{% set ns = namespace(a=START) %}{% for i in range(TURNS) %}{% set ns.a = NEXT %}{% endfor %}"


def grown(start, turns, following):
    return GROW.replace("START", start).replace("TURNS", str(turns)).replace("NEXT", following)


TOO_DEEP = {
    "parentheses": "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
    "calls": "{{ " + "f(" * 5000 + ")" * 5000 + " }}",
    "test arguments": "{{ " + "1 is in [" * 5000 + "]" * 5000 + " }}",
    "signs": "{{ " + "- " * 5000 + "1 }}",
    "nots": "{{ " + "not " * 5000 + "1 }}",
    "sums": "{{ 1" + " + 1" * 5000 + " }}",
    "filters": "{{ 1" + "|abs" * 5000 + " }}",
    "choices": "{{ 1" + " if 0 else 1" * 5000 + " }}",
    "blocks": "{% for i in l %}" * 5000 + "{% endfor %}" * 5000,
    "targets": "{% set " + "(" * 5000 + "a" + ",)" * 5000 + " = 1 %}",
    "macro": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "macro default": "{% macro f(a=f()) %}{% endmacro %}{{ f() }}",
    "macro in loop filter": "{% macro f() %}{% for i in l if f() %}{% endfor %}{% endmacro %}{{ f() }}",
    "maps": grown("[1]", 5000, "[ns.a]") + "{{ ns.a|map(*['map'] * 5000) }}",
    "printing": grown("1", 5000, "{1: ns.a}") + "{{ ns.a }}",
    "json": grown("1", 5000, "{1: ns.a}") + "{{ ns.a|tojson }}",
    "equality": grown("1", 5000, "{1: ns.a}") + "{{ ns.a == ns.a }}",
    "order": grown("1", 5000, "[ns.a]") + "{{ ns.a < ns.a }}",
    "key": grown("1", 5000, "(ns.a,)") + "{{ {ns.a: 1} }}",
    "input": "{{ deep|length }}",
}


@pytest.mark.parametrize("name", TOO_DEEP)
def test_depth_is_bounded(name):
    answer = render(TOO_DEEP[name], {**VARIABLES, "deep": nested(500)})
    assert answer["status"] == ERR_UNSUPPORTED
    assert "nests more than 400 levels deep" in answer["error"]


def test_depth_allows_what_is_reasonable():
    chain = "{% if 0 %}" + "{% elif 0 %}" * 2000 + "{% else %}{{ 0" + " + 1" * 300 + " }}{% endif %}"
    assert render(chain + "{{ deep|tojson|length }}", {"deep": nested(300)})["text"] == "300600"


@pytest.mark.parametrize(
    ("source", "limits", "message"),
    [
        (
            "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
            {"steps": 10**6},
            "steps",
        ),
        (grown("[]", 99, "[ns.a, ns.a]") + "{{ ns.a == ns.a }}", {"steps": 10**6}, "steps"),
        (
            "{% set a = s * 9999 %}{% for i in range(999) %}{{ 'q' in a }}{% endfor %}",
            {"steps": 10**6},
            "steps",
        ),
        (grown("[1]", 99, "ns.a + ns.a"), {"memory": 10**7}, "10000000 bytes of memory"),
        (grown("s", 99, "ns.a + ns.a"), {"output": 10**6}, "1000000 bytes of text"),
        ("{% for i in range(99999) %}{{ s * 999 }}{% endfor %}", {}, "67108864 bytes of text"),
        ("{{ '%999999999999s' % 1 }}", {}, "67108864 bytes of text"),
        ("a" * (2**20 + 1), {}, "a template of more than 1048576 bytes"),
    ],
    ids=range(8),
)
def test_work_is_bounded(source, limits, message):
    answer = render(source, **limits)
    assert answer["status"] == ERR_UNSUPPORTED
    assert message in answer["error"]


def test_output_may_reach_its_limit():
    assert render("{{ 'ab' * 5 }}", output=10)["text"] == "ab" * 5
    assert render("{{ 'ab' * 5 }}c", output=10)["status"] == ERR_UNSUPPORTED


def test_loops_and_growing_values_need_little_memory():
    """Without reuse these would take about 200 MB, 100 GB and 5 GB."""
    temporary = "{% for i in range(20000) %}{% set a = (s * 200).split() %}{% endfor %}"
    text = grown("''", 99999, "ns.a + 'abcdefghi' ~ 1") + "{{ ns.a|length }} "
    items = grown("[]", 20000, "ns.a + [i]") + "{{ ns.a|sum }}"
    assert render(temporary + text + items, memory=48 << 20)["text"] == "999990 199990000"
