"""Small templates that between them use the whole language, and seeded random ones."""

import random

VARIABLES = {
    "s": " Héllo, wörld\n",
    "w": "a,b,,c",
    "n": 3,
    "x": 2.5,
    "t": True,
    "z": None,
    "l": [3, 1, 2],
    "e": [],
    "d": {"b": 1, "A": "two", "items": [None], "pop": 4},
    "m": [
        {"role": "user", "content": "Hi", "age": 30},
        {"role": "Tool", "content": None, "age": 4},
        {"role": "user", "age": 30, "calls": [{"name": "f"}]},
    ],
}


def lines(text):
    """One snippet a line, where ¶ stands for a line break. Four spaces continue the line before."""
    return [line.replace("¶", "\n") for line in text.strip("\n").replace("\n    ", "").split("\n")]


def printed(text):
    """One snippet for each expression; ; parts those on a line."""
    return ["{{ " + item + " }}" for line in lines(text) for item in line.split(" ; ")]


WHITESPACE = [
    *lines(r"""
a¶  {% if t %}¶  b¶  {% endif %}¶c¶
a  {% if t %}  b  {% endif %}  c¶¶
  {{ n }}¶  {{- n -}}  ¶ {{+ n }} ¶
a ¶ {%- if t -%} ¶ b ¶ {%+ endif +%}¶ c
  {# one #}¶ a {#- two -#} b¶  {#+ three +#}¶c{#-#} d {##}
{% if t %}¶  {% endif %}  {% if t %}¶¶{% endif %}
{{ n }}¶  {% if t %}x{% endif %}{{ n }}  {% if t %}y{% endif %}
  {% raw %}¶{{ n }} {% if %}¶  {% endraw %}¶a {%- raw -%} b {%- endraw -%} c{%raw%}{%endraw%}
{ { } } {a} }} %} #} {
{{ {'a': {'b': 1}} }}{{ '}}' }}{% set a = '%}' %}{{ a }}{{ n-1 }}{{ n -}} 1
"""),
    "a\r\n  {% if t %}\r\nb\rc{{ 'd\r\ne' }}\r\n{% endif %}\r\n",
    "\u00a0\t{% if t %}a\u3000{%- endif -%}\u2003\x1cb{{\u00a0n\x0b}}",
    "a\0b{{ 'c\0d' }}",
    "",
]

EXPRESSIONS = printed(r"""
1_000 ; 0x1F ; 0o17 ; 0b1_01 ; 00 ; 1.50 ; 1e3 ; 1_0.2_5E-7 ; 1e16 ; 123456789.125 ; -0.0 ; 5e-324
9223372036854775807 ; true ; False ; none ; None ; nothing ; () ; (1,) ; 1, 2 ; [1, [2], (),]
{1: 2, 1.0: 3,} ; 'a' "b" 'c' ; 'a\n\t\\\'\"\x41\u00e9\U0001F642\101\0\q\a\b\f\r\v' ; 'a\¶b' ; 'a¶b'
[s, "it's", 'a"b', 'a\'"', '\x00\x7f\xa0\xad\u200b\ue000\U000e0001é🙂\\', nothing] ; d ; m ; d.keys()
d.values() ; d.items() ; ['a'|safe] ; {(1, 2): z, z: t} ; 1 + 2 * 3 - 4 ; 7 / 2 ; 6 / 3 ; -7 // 2
7 // -2 ; -7 % 3 ; 7 % -3 ; 7 % -1 ; 7 // -1 ; 2 ** 3 ** 2 ; 0 ** 0 ; 7.5 // 2 ; -7.5 % 2 ; 0.0 % -2
1 // 0.1 ; -0.5 // -2 ; t + t ; -t ; +x ; - - n ; 0.1 + 0.2 ; 2 ** 62 ; n ~ x ~ z ~ nothing ~ l
1 + 2 ~ 3 if false else 'a' + 1 ~ 2 ; 'ab' * n ; n * [0] ; (1,) * -1 ; l + l ; (1,) + (2,) ; 1 < n <= 3
1 < n < 2 ; 1 == 1.0 == t ; 'a' < 'é' ; l < [3, 2] ; l >= l ; d == dict(d) ; l == (3, 1, 2)
9007199254740993 == 9007199254740992.0 ; 9223372036854775807 < 9223372036854775808.0 ; nothing == other
'b' in d ; 2 in l ; 'll' in s ; '' in '' ; 1 not in nothing ; ('b', 1) in d.items() ; 4 in range(0, 9, 2)
not n in l ; not e and not z ; e or z ; n and s ; e and fail() ; n or fail() ; 1 if e
1 if e else 2 if z else 3 ; (1 if e) is defined ; -n|abs ; -(n|abs) ; s|length + 1
n is odd and n is not even ; n is divisibleby 3 ; l[0] ; l[-1] ; l[3] ; l[-4] ; l[t] ; l['a'] ; l.1
m.2.calls.0.name ; s[2] ; s[-2] ; s[99] ; d[l] ; z.a ; z[0] ; n.a ; l[1:] ; l[:-1] ; l[::-1] ; l[5:]
l[-9:9:2] ; l[2:0:-1] ; l[z:z] ; s[2:5] ; s[::-1] ; s[-3:1:-2] ; (1, 2)[:1] ; range(9)[2::3]|list
range(5, 0, -2)|list ; range(2, 2)|list ; range(n)[-1] ; range(0) == range(2, 1) ; d['items']
d.items is callable ; d.pop is defined ; d['pop'] ; d['keys'] is defined ; s.title is defined
s.zfill is defined ; l.append is defined ; d.get('b') ; d.get('q') ; d.get('q', 1) ; d.copy() ; l.index(2)
l.count(1) ; s.strip() ; s.lstrip() ; s.rstrip('\ndl') ; 'éaé'.strip('é') ; s.strip('')
'\x1f\u2028a\u200b\x85'.strip() ; s.split() ; w.split(',') ; w.split(',', 1) ; w.rsplit(',', 1)
s.split(z, 1) ; s.rsplit(maxsplit=1) ; ''.split() ; ''.split(',') ; 'aaa'.rsplit('aa')
'a\r\nb\x0bc\u2028\n'.splitlines() ; s.splitlines(t) ; w.partition(',') ; w.rpartition('x')
s.startswith(' H') ; s.endswith(('x', '\n')) ; s.startswith('llo', 3) ; w.startswith('', 9)
w.endswith('b', 0, 3) ; s.find('w') ; s.rfind('l') ; s.find('l', 5) ; s.find('q') ; s.index('ö')
s.rindex('l', 0, 6) ; w.count(',') ; s.count('') ; w.replace(',', '; ') ; w.replace(',', '', 2)
'éa'.replace('', '-') ; ''.replace('', '-') ; w.removeprefix('a,') ; w.removesuffix('q') ; '-'.join(d)
s.upper() ; s.lower() ; "they're 2nd".title() ; 'éCOLE x'.capitalize() ; 'straße ﬁ ǆ'.upper()
'ßa ﬁn ǆ'.title() ; 'ΟΔΟΣ Σ ΑΣ.Β İ'.lower() ; '12'.isdigit() ; ''.isdigit() ; 'é'.isalpha()
'a1'.isalnum() ; ' '.isspace() ; 'a1'.islower() ; 'A a'.isupper() ; '{} {}{{}}'.format(n, s)
'{1}{0!r}{k}'.format(s, l, k=z) ; '%s-%r-%d%%' % (s, s, x) ; '%(b)s' % d ; '%s' % l ; 'a' % e
'%5s|%-5s|%.2s|%05d|%-4i|%.2f|%08.3f|%f' % ('é', 'é', s, -n, n, x, -x, n) ; '%s %s'|format(1, 2)
'%(a)s'|format(a=1) ; nothing|default('a') ; z|default('a') ; z|d('a', true) ; nothing|d ; n|string
z|trim ; w|trim('ac') ; l|upper ; s|lower ; s|capitalize ; "they're a-b (c ßd"|title ; w|replace(',', 1)
w|replace(',', '', count=1) ; '<a b="c\'">&'|e ; '<' + s|safe + '>' ; '<' ~ s|safe
(s|safe|trim)[1:] + '&' ; s|safe|string + '"' ; '<'|safe|e ; s|safe is escaped ; 'a\n\nb\n'|indent
'a\n\nb'|indent(2, true, true) ; 'a\rb'|indent('> ', first=true) ; ''|indent ; ' -1_2 '|int ; '2.9'|int
'a'|int ; 'a'|int(7) ; z|int ; (-x)|int ; t|int ; '1e2'|int ; '.5'|float ; '1.e'|float ; n|float
l|float(1) ; x|round ; 2.675|round(2) ; n|round ; x|round(0, 'ceil') ; 1.27|round(1, 'floor') ; -0.0|abs
d|tojson ; m|tojson(indent=2) ; [e, {}]|tojson(indent='\t') ; l|tojson(indent=0)
d|tojson(sort_keys=true, separators=(',', ':')) ; 'é🙂<&\'"\\\x00\x1f\x7f\u2028'|tojson
'é🙂\x7f'|tojson(true) ; {1: (1e100,), z: -0.0, t and 0.5: t}|tojson ; (s * 999)|tojson ; s|length
d|count ; nothing|length ; s|list ; d|list ; nothing|list ; d|items|list ; nothing|items|list ; l|first
e|first ; s|first ; s|last ; d|last ; l|reverse|list ; s|reverse ; l|select|reverse ; l|join
m|join(', ', attribute='age') ; l|sum ; m|sum('age', 1) ; [l, l]|sum(start=[]) ; l|min ; ['a', 'B']|max
m|max(attribute='age') ; e|max ; ['a', 'A', 1, t]|unique|list ; m|unique(attribute='age')|list ; l|sort
['b', 'A', 'a', 'B']|sort(reverse=true) ; ['b', 'A', 'a']|sort(case_sensitive=true)
m|sort(attribute='age,role') ; [d, d]|sort ; d|dictsort ; {'a': 2, 'b': 1}|dictsort(by='value')
d|dictsort(true, reverse=true) ; l|map('string')|list ; m|map(attribute='content')|list
m|map(attribute='calls.0.name', default={})|list ; z|map('upper')|list
w.split(',')|map('replace', 'a', 'b')|select|list ; l|select('>', 1)|list ; l|reject('in', [1])|list
m|selectattr('content')|list ; m|selectattr('role', 'equalto', 'user')|list|length
m|rejectattr('calls', 'defined')|first ; 'true' if e|select else 'false' ; dict(a=1)
dict([(1, 2), 'ab'], c=3) ; dict(**d) ; range(*l[1:])|list ; namespace(d, a=1).b
namespace().a is defined ; z is sameas none ; n is sameas true ; t is sameas true ; s is lower
'A' is upper ; n is in l ; n is ge(3) ; n is ne 3 ; strftime_now('%Y-%m-%d %H:%M:%S é')
strftime_now('%d %b %Y|%B %-d|%a %A %y %j %e %I%p %w %F %T %%%Z%z') ; strftime_now is defined
""")

KINDS = "nothing, z, t, false, n, x, s, l, (), d, range(1), d.keys(), l|select, namespace(), range, s.strip"
TESTS = (
    "boolean callable defined undefined float integer iterable mapping none number sequence string true false"
)
EXPRESSIONS += [f"{{% for v in [{KINDS}] %}}{{{{ v is {test} }}}}{{% endfor %}}" for test in TESTS.split()]

STATEMENTS = lines(r"""
{% if e %}a{% elif z %}b{% elif n %}c{% else %}d{% endif %}{% if e: %}e{% else: %}f{% endif %}
{% for i in l %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last] }}
    {% endfor %}
{% for i in l %}
    {{ [loop.length, loop|length, loop.previtem, loop.nextitem, loop.depth, loop.depth0, loop.q] }}
    {% endfor %}
{% for i in m %}{{ loop.cycle('a', 'b') }}{{ loop.changed(i.age > 9 and 'x' ~ 1) }}{{ loop['index'] }}
    {% endfor %}
{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}
    {% endfor %}
{% for c in s %}[{{ c }}]{% endfor %}{% for k in d %}{{ k }}{% endfor %}{% for i in nothing %}a{% else %}b
    {% endfor %}
{% for i in range(9) if i is odd %}{{ i, loop.index, loop.last, loop.length, loop.previtem }}{% endfor %}
{% set ns = namespace(go=true) %}{% for i in l if ns.go %}{{ i }}{% set ns.go = false %}{% endfor %}
{% set ns = namespace(go=true) %}{% for i in l if ns.go %}{{ i, loop.last }}{% set ns.go = false %}
    {% endfor %}
{% for i in range(6) %}{% if i == 1 %}{% continue %}{% elif i == 4 %}{% break %}{% endif %}{{ i }}{% endfor %}
{% for i in l %}{% break %}{% else %}a{% endfor %}{% for i in l %}{% continue %}{% else %}b{% endfor %}
{% for i in l %}{{ i }}{% for j in e %}{% else %}{{ loop.index }}{% break %}{% endfor %}{% endfor %}
{% for i in l %}{% set outer = loop %}{% for j in l if loop.first %}{{ outer.index, loop.index }}
    {% endfor %}{% endfor %}
{% for i in l %}a{% set b %}b{% break %}{% endset %}c{% endfor %}{% for i in l %}{% with %}d{% continue %}
    {% endwith %}e{% endfor %}
{% set a = 0 %}{% for i in l %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}{{ i }}
{% for i in l %}{% if loop.first %}{% set a = 1 %}{% endif %}[{{ a }}]{% endfor %}
{% for i in l %}[{{ n }}]{% endfor %}{% set n = 1 %}{{ n }}
{% for i in l %}[{{ n }}]{% endfor %}{% if t %}{% set n = 1 %}{% endif %}{{ n }}
{% set n = n + 1 %}{% if e %}{% set s = 1 %}{% endif %}{{ n, s }}{% for l in l %}{{ l }}{% endfor %}{{ l }}
{% set a, b = 1, 2 %}{% set a, b = b, a %}{% set ns = namespace() %}{% set ns.a, c = 'xy' %}
    {{ a, b, ns.a, c }}
{% set a %} {{ n }} {% set n = 1 %}{% endset %}[{{ a }}{{ n }}]{% set b | trim | upper %} b {% endset %}[
    {{ b }}]
{% filter upper | replace('A', n) %}a{{ s }}{% endfilter %}{% with n = 1, a = n %}{{ n, a }}{% endwith %}
    {{ n, a }}
{% generation %}{% set n = 1 %}{{ n }}{% endgeneration %}{{ n }}
{% macro f(a, b=a ~ '!', c=n) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(1, c=2) }}{{ f() }}{{ f(*l) }}
    {{ f(nothing, z)|length }}
{% macro f() %}{{ a }}{{ i }}{% set a = 9 %}{% endmacro %}{% set a = 1 %}{% for i in l %}{{ f() }}
    {% endfor %}{% set a = 2 %}{{ f() }}
{% macro f(i) %}{% if i %}({{ g(i - 1) }}){% endif %}{% endmacro %}{% macro g(i) %}{{ i }}{{ f(i) }}
    {% endmacro %}{{ f(20) }}
{% macro f(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ f(1, 2, 3, b=4) }}{{ f(a=1) }}{{ f(1, a=2) }}
{% macro f(a) %}<{{ caller(a + 1) if caller }}>{% endmacro %}{% call(v) f(1) %}{{ v, n }}{% endcall %}
    {{ f(1) }}
{% macro f(ns) %}{% set ns.a = ns.a ~ '!' %}{% endmacro %}{% set ns = namespace(a=s) %}{{ f(ns) }}
    {{ f(ns) ~ ns.a }}
{% set ns = namespace(a=[], b='') %}{% for i in range(40) %}{% set ns.a = ns.a + [i ~ s] %}
    {% set ns.b = ns.b + w %}{% endfor %}{{ ns.a, ns.b }}
{% set a = w + '1' %}{% set b = a + '2' %}{% set c = a + '3' %}{% set f = a[:2] + '4' %}
    {{ a, b, c, f, b + b }}
{% set a = l + [1] %}{% set b = a + [2] %}{% set c = a + [3] %}{% set f = a[:2] + [4] %}
    {{ a, b, c, f, b + b }}
{% set ns = namespace() %}{% for i in l %}{% set ns.in = namespace() %}{% set in = ns.in %}
    {% for j in l %}{% set in.a = s ~ j %}{% endfor %}{% endfor %}{{ ns.in.a }}
{% set g = l|map('string') %}{% for i in g %}{{ i }}{% endfor %}{{ g|list }}{% set f = s.upper %}{{ f() }}
{% if e %}{{ n|unheard_of }}{{ n is unheard_of }}{% endif %}{% set range = 1 %}{{ range }}
""")

RENDERED = WHITESPACE + EXPRESSIONS + STATEMENTS

# These raise in Jinja2 when they run.
RAISING = printed(r"""
nothing.a ; nothing[0] ; nothing + 1 ; s + nothing ; nothing() ; -nothing ; nothing < 1 ; nothing|tojson
nothing|int ; d.q.r ; l[9].a ; s + n ; s + z ; l + (1,) ; s - s ; -s ; n / 0 ; n // 0 ; x % 0 ; s < n
l < ['a'] ; n in s ; 1 in z ; l in d ; {l: 1} ; z[1:] ; d[1:] ; l[::0] ; l[x:] ; n() ; l.append(1)
d.pop('b') ; d.update(a=1) ; s.split('') ; s.strip(1) ; s.index('q') ; s.partition('') ; l.index(9)
','.join(l) ; s.upper(1) ; s.replace('a') ; s|trim(q=1) ; z|length ; l|select|length ; l|select|last
z|list ; l|items|list ; l|dictsort ; d|dictsort(by='q') ; [1, 'a']|sort ; m|unique|list ; l|map|list
m|selectattr|list ; w|sum(start='') ; d.keys()|tojson ; {(): 1}|tojson ; d|tojson(separators=',')
n|indent ; s|round ; x|round(0, 'q') ; '%s %s' % 1 ; 'a' % 1 ; '%d' % s ; '%(q)s' % d ; '{}'.format()
'{0}{}'.format(1) ; '%s'|format(1, a=2) ; range(100001) ; range(1, 2, 0) ; range(x) ; dict(1) ; dict(l, l)
dict(['abc']) ; dict(b=1, **d) ; namespace(_a=1) ; raise_exception('no')
""") + lines(r"""
{% for i in z %}{% endfor %}
{% for a, b in [l] %}{% endfor %}
{% set a, b = [1] %}
{% set d.a = 1 %}
{% for i in l %}{{ loop.cycle() }}{% endfor %}
{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}
{% macro f(a) %}{% endmacro %}{{ f(b=2) }}
{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}
{% macro f() %}{% endmacro %}{% call f() %}{% endcall %}
{{ f() }}{% macro f() %}{% endmacro %}
""")

# Jinja2 cannot compile these.
MALFORMED = printed(r"""
1 + ; (1 ; 1) ; [1 2] ; {1} ; a. ; a| ; a is ; a is odd is odd ; 01 ; 1_ ; 'a ; '\x4' ; '\U00110000'
a ! b ; a not b ; f(a=1, 2) ; 1 + not 2
""") + lines(r"""
{{ }}
{{ a
{% if a %}
{% if a %}{% endfor %}
{% if a %}{% else %}{% elif b %}{% endif %}
{% if a if b else c %}{% endif %}
{% endif %}
{% %}
{# a
{% raw %}a
{% break %}
{% for i in l %}{% macro f() %}{% break %}{% endmacro %}{% endfor %}
{% for loop in l %}{% endfor %}
{% for i l %}{% endfor %}
{% set true = 1 %}
{% set a.b.c = 1 %}
{% set a[0] = 1 %}
{% macro f(a=1, b) %}{% endmacro %}
{% call 1 %}{% endcall %}
""")


def each(form, names):
    return [form.replace("$", name) for name in names.split()]


# In a form, @ stands for a smaller expression or block.
ATOMS = [
    *VARIABLES,
    *["nothing", "0", "1", "2", "-1", "7", "0.5", "-2.0", "false"],
    *["''", "'a'", "','", "'l'", "'role'", "'<É ß>'"],
    *["'12'", "' 1.5'", "'a\\nb'", "'%s'", "[]", "()", "{}", "['b', 'A']", "m[0]", "(1, 2)"],
]
FORMS = [
    *each("@ $ @", "+ - * / // % ~ == != < <= > >= in and or + ~"),
    *each("@|$", "abs capitalize e first float int last length list lower max min round safe"),
    *each("@|$", "string sum sort dictsort title tojson trim upper indent join"),
    *each("@|$|list", "items reverse unique select reject map('string') selectattr(@)"),
    *each("@|$(@)", "default trim join indent int format round sort"),
    *(f"@ is {name}" for name in [*TESTS.split(), "odd", "lower", "in(@)", "eq(@)", "divisibleby(@)"]),
    *each("@.$()", "strip split title upper splitlines items keys values isalpha"),
    *each("s.$(@)", "strip split rsplit startswith endswith count join partition"),
    *each("w.$(@, @)", "split rsplit find rfind count startswith replace"),
    *["not @", "-@", "@ not in @", "@ < @ <= @", "@ if @ else @", "@ if @", "[@, @]", "(@, @)", "{@: @}"],
    *["@[@]", "@[@:]", "@[:@]", "@[@:@:@]", "@.role", "@.b", "@.get(@)", "@|replace(@, @)", "@|d(@, true)"],
    *["@|map(attribute=@)|list", "[@]|tojson(indent=@)", "'{}{}'.format(@, @)", "dict(@)"],
    *["range(@, @)|list", "range(9)[@:@:@]|list", "@ in range(3)"],
]


def fill(form, make):
    head, *rest = form.split("@")
    return head + "".join(make() + part for part in rest)


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(ATOMS)
    text = fill(rng.choice(FORMS), lambda: random_expression(rng, depth - 1))
    return f"({text})" if rng.random() < 0.7 else text


BLOCKS = [
    *[
        "{{ $ }}",
        "{{ $ }}",
        "{% set $ = $ ~ 1 %}",
        "{% set $ = 2 %}",
        "{% set ns.v = ns.v ~ $ %}",
        "{{ ns.v }}",
    ],
    *["{# c #}", "{{ f($) }}", "{% if $ %}@{% else %}@{% endif %}", "{% for $ in l[1:] %}@{% endfor %}"],
    *["{% set $ %}@{% endset %}", "{% with $ = $ %}@{% endwith %}", "{% filter trim %}@{% endfilter %}"],
    *["{% generation %}@{% endgeneration %}", "{% for i in e %}{% else %}@{% endfor %}"],
]


def random_block(rng, depth):
    """Statements that shadow a few names in every kind of scope, amid every kind of whitespace control."""
    text = ""
    for _ in range(rng.randint(1, 3)):
        form = rng.choice(BLOCKS if depth else BLOCKS[:8])
        form = fill(form.replace("@", "\0").replace("$", "@"), lambda: rng.choice("nwa"))
        form = fill(
            form.replace("{% ", "{%@ ").replace(" %}", " @%}"), lambda: rng.choice(["", "", "-", "+"])
        )
        text += fill(form.replace("\0", "@"), lambda: random_block(rng, depth - 1))
        text += rng.choice(["", " ", "\n", "\n  ", "<\t", "\n\n"])
    return text


def random_templates(seed, count):
    """Three in four print an expression; the others are blocks."""
    rng = random.Random(seed)
    for index in range(count):
        if index % 4:
            yield (
                "{{ [" + random_expression(rng, rng.randint(1, 3)) + "] if t }}"
            )  # so that it is no constant
        else:
            macro = "{% macro f(a) %}" + random_block(rng, 1).replace("f(", "(") + "{% endmacro %}"
            yield "{% set ns = namespace(v='') %}" + macro + random_block(rng, 2)
