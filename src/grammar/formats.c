/* Each pattern follows the ABNF of the format's standard, and its parts have the standard's names. */
#include "grammar/formats.h"

#include "grammar/pattern.h"

/* ---- Dates and times: RFC 3339 ---- */

#define BY_FOUR "(0[48]|[2468][048]|[13579][26])"
#define LEAP_YEAR "(\\d\\d" BY_FOUR "|(00|" BY_FOUR ")00)"
#define MONTH "(0[1-9]|1[0-2])"
#define DAY "(" MONTH "-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(\\d{4}-" DAY "|" LEAP_YEAR "-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define SECFRAC "(\\.\\d+)?"
#define OFFSET "([Zz]|[+-]" CLOCK ")"

/* A leap second ends a month in UTC, so east of Greenwich it falls on the first of the next. */
#define LAST_DAY \
    "(\\d{4}-((0[13578]|1[02])-31|(0[469]|11)-30)|" LEAP_YEAR "-02-29|(?!" LEAP_YEAR ")\\d{4}-02-28)"
#define LEAP_SECOND "[Tt]" CLOCK ":60" SECFRAC
#define DATE_TIME                                                                                  \
    DATE "[Tt]" CLOCK ":[0-5]\\d" SECFRAC OFFSET "|" LAST_DAY LEAP_SECOND "([Zz]|\\+00:00|-" CLOCK \
         ")|\\d{4}-" MONTH "-01" LEAP_SECOND "\\+(?!00:00)" CLOCK

#define UNITS(n, a, b, c) "(" n a "(" n b "(" n c ")?)?|" n b "(" n c ")?|" n c ")"
#define DURATION(n) \
    "P(" UNITS(n, "Y", "M", "D") "(T" UNITS(n, "H", "M", "S") ")?|T" UNITS(n, "H", "M", "S") "|" n "W)"

/* ---- Addresses: RFC 3986, and RFC 1123 for hosts ---- */

#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define DOTTED(octet) "(" octet "\\.){3}" octet
#define H16 HEX "{1,4}"
#define LS32(octet) "(" H16 ":" H16 "|" DOTTED(octet) ")"
#define GAP(before) "((" H16 ":){0," before "}" H16 ")?::"
#define THEN(groups) "(" H16 ":){" groups "}"
#define IPV6                                                                                 \
    "(" THEN("6") "|::" THEN("5") "|" GAP("0") THEN("4") "|" GAP("1") THEN("3") "|" GAP("2") \
        THEN("2") "|" GAP("3") THEN("1") "|" GAP("4") ")" LS32(OCTET) "|" GAP("5") H16 "|" GAP("6")
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"

/* ---- Mailboxes: RFC 5321. RFC 6531 adds the characters past ASCII. ---- */

#define SNUM "(25[0-5]|2[0-4]\\d|[01]?\\d?\\d)"
#define MAIL_IPV6 /* here a gap stands for two groups or more */                             \
    "(" THEN("6") "|::" THEN("4") "|" GAP("0") THEN("3") "|" GAP("1") THEN("2") "|" GAP("2") \
        THEN("1") "|" GAP("3") ")" LS32(SNUM) "|" GAP("4") H16 "|" GAP("5")
#define ADDRESS_LITERAL "\\[(" DOTTED(SNUM) "|[Ii][Pp][Vv]6:(" MAIL_IPV6 "))\\]"
#define ATOM(wide) "[A-Za-z0-9!#$%&'*+/=?^_`{|}~" wide "-]+"
#define LOCAL_PART(wide) "(" ATOM(wide) "(\\." ATOM(wide) ")*|\"([ !#-\\[\\]-~" wide "]|\\\\[ -~])*\")"
#define SUB_DOMAIN(first, later) "[A-Za-z0-9" first "](-*[A-Za-z0-9" later "])*"
#define MAILBOX(wide, label) LOCAL_PART(wide) "@(" label "(\\." label ")*|" ADDRESS_LITERAL ")"

/* The categories from which RFC 5892 derives a label's characters, and its exceptions that are in others. */
#define IN_U_LABEL "\\p{Ll}\\p{Lo}\\p{Lm}\\p{Nd}\\u0375\\u06FD\\u06FE\\u0F0B\\u3007\\u30FB"
#define U_LABEL SUB_DOMAIN(IN_U_LABEL, IN_U_LABEL "\\p{Mn}\\p{Mc}\\xB7\\u05F3\\u05F4\\u200C\\u200D")

/* ---- URIs: RFC 3986. RFC 3987 adds the characters past ASCII, and RFC 6570 has templates. ---- */

#define PLANE(n) "\\u{" n "0000}-\\u{" n "FFFD}"
#define UCSCHAR                                                                                            \
    "\\xA0-\\uD7FF\\uF900-\\uFDCF\\uFDF0-\\uFFEF\\u{E1000}-\\u{EFFFD}" PLANE("1") PLANE("2") PLANE("3")    \
        PLANE("4") PLANE("5") PLANE("6") PLANE("7") PLANE("8") PLANE("9") PLANE("A") PLANE("B") PLANE("C") \
            PLANE("D")
#define IPRIVATE "\\uE000-\\uF8FF" PLANE("F") PLANE("10")
#define PCT_ENCODED "%" HEX HEX
#define PLAIN "A-Za-z0-9._~!$&'()*+,;=\\-" /* unreserved and sub-delims */
#define PLAIN_OR(more) "([" PLAIN more "]|" PCT_ENCODED ")"
#define IP_LITERAL "\\[(" IPV6 "|[Vv]" HEX "+\\.[" PLAIN ":]+)\\]"
#define AUTHORITY(wide) "(" PLAIN_OR(":" wide) "*@)?(" IP_LITERAL "|" PLAIN_OR(wide) "*)(:\\d*)?"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define NO_SCHEME "(?![^/?#]*:)"
#define URI(start, wide, private)                                                           \
    start "(//" AUTHORITY(wide) "(?![^/?#])|(?!//))" PLAIN_OR(":@/" wide) "*(\\?" PLAIN_OR( \
        ":@/?" wide private) "*)?(#" PLAIN_OR(":@/?" wide) "*)?"

#define VARCHAR "(\\w|" PCT_ENCODED ")"
#define VARSPEC VARCHAR "(\\.?" VARCHAR ")*(:[1-9]\\d{0,3}|\\*)?"
#define EXPRESSION "\\{[+#./;?&=,!@|]?" VARSPEC "(," VARSPEC ")*\\}"
#define URI_TEMPLATE "([!#$&-;=?-\\[\\]_a-z~" UCSCHAR IPRIVATE "]|" PCT_ENCODED "|" EXPRESSION ")*"

/* ---- Others: RFC 6901, RFC 9562 and RFC 4648 ---- */

#define JSON_POINTER "(/([^~]|~[01])*)?"
#define UUID(version, variant) HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define BASE64(digit, padding) "(" digit "{4})*(" digit "{2}(==)" padding "|" digit "{3}=" padding ")?"

static const ead_string_format formats[] = {
    {.name = "time", .pattern = CLOCK ":([0-5]\\d|60)" SECFRAC OFFSET, .clock = EAD_CLOCK_FIRST},
    {.name = "date-time", .pattern = DATE_TIME, .clock = EAD_CLOCK_AFTER_DATE},
    {.name = "date", .pattern = DATE},
    {.name = "duration", .pattern = DURATION("\\d+")},
    {.name = "uuid", .pattern = UUID(HEX, HEX)},
    {.name = "uuid1", .pattern = UUID("1", "[89abAB]")},
    {.name = "uuid3", .pattern = UUID("3", "[89abAB]")},
    {.name = "uuid4", .pattern = UUID("4", "[89abAB]")},
    {.name = "uuid5", .pattern = UUID("5", "[89abAB]")},
    {.name = "uuid6", .pattern = UUID("6", "[89abAB]")},
    {.name = "uuid7", .pattern = UUID("7", "[89abAB]")},
    {.name = "uuid8", .pattern = UUID("8", "[89abAB]")},
    {.name = "email", .pattern = MAILBOX("", SUB_DOMAIN("", ""))},
    {.name = "hostname", .pattern = LABEL "(\\." LABEL ")*", .longest = 253},
    {.name = "ipv4", .pattern = DOTTED(OCTET)},
    {.name = "ipv6", .pattern = IPV6},
    {.name = "ipvanyaddress", .pattern = DOTTED(OCTET) "|" IPV6},
    {.name = "uri", .pattern = URI(SCHEME, "", "")},
    {.name = "uri-reference", .pattern = URI("(" SCHEME "|" NO_SCHEME ")", "", "")},
    {.name = "iri", .pattern = URI(SCHEME, UCSCHAR, IPRIVATE)},
    {.name = "iri-reference", .pattern = URI("(" SCHEME "|" NO_SCHEME ")", UCSCHAR, IPRIVATE)},
    {.name = "uri-template", .pattern = URI_TEMPLATE},
    {.name = "idn-email", .pattern = MAILBOX("\\x80-\\u{10FFFF}", U_LABEL)},
    {.name = "json-pointer", .pattern = JSON_POINTER},
    {.name = "relative-json-pointer", .pattern = "(0|[1-9]\\d*)(#|" JSON_POINTER ")"},
    {.name = "byte", .pattern = BASE64("[A-Za-z0-9+/]", "")},
    {.name = "base64", .pattern = BASE64("[A-Za-z0-9+/]", "")},
    {.name = "base64url", .pattern = BASE64("[A-Za-z0-9_-]", "?")},
    {.name = "idn-hostname"}, /* its limits are on the length in Punycode */
    {.name = "regex"},        /* its groups nest to any depth */
};

/* ---- Grammar 1, which has the formats up to "uri", and parts of some ---- */

#define OLD_DATE "(?!0000)" DATE
#define OLD_TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define OLD_IPV6 "(?!.*\\.)(" IPV6 ")"
#define OLD_LABEL "(?![^.]{2}--)" LABEL
#define OLD_DOMAIN "(" OLD_LABEL "\\.)+[A-Za-z]{2,24}"
#define OLD_WORD "[A-Za-z0-9_%+'-]+"
#define OLD_HOST "(" OLD_DOMAIN "|localhost|" DOTTED(OCTET) ")(:[1-9]\\d{0,3})?"
#define OLD_PATH PLAIN_OR(":@/")
#define OLD_URI                                                                                    \
    "([a-z][a-z0-9+.-]{0,31}://" OLD_HOST "(/" OLD_PATH "*)?|(mailto|tel|urn):(?!/)" OLD_PATH "+)" \
    "(\\?" PLAIN_OR(":@/?") "*)?(#" PLAIN_OR(":@/?") "*)?"

static const ead_string_format old_formats[] = {
    {.name = "time", .pattern = OLD_TIME},
    {.name = "date-time", .pattern = OLD_DATE "T" OLD_TIME},
    {.name = "date", .pattern = OLD_DATE},
    {.name = "duration", .pattern = DURATION("\\d{1,6}")},
    {.name = "email", .pattern = "(?=[^@]{1,64}@)" OLD_WORD "(\\." OLD_WORD ")*@" OLD_DOMAIN, .longest = 254},
    {.name = "hostname", .pattern = OLD_LABEL "(\\." OLD_LABEL ")*", .longest = 253},
    {.name = "ipv6", .pattern = OLD_IPV6},
    {.name = "ipvanyaddress", .pattern = DOTTED(OCTET) "|" OLD_IPV6},
    {.name = "uri", .pattern = OLD_URI},
};

const ead_string_format *ead_string_format_named(ead_str name, uint32_t grammar) {
    for (size_t i = 0; grammar == 1 && i < EAD_COUNT(old_formats); i++)
        if (ead_str_is(name, old_formats[i].name))
            return &old_formats[i];
    for (size_t i = 0; i < EAD_COUNT(formats); i++) {
        if (ead_str_is(name, formats[i].name))
            return &formats[i];
        if (grammar == 1 && strcmp(formats[i].name, "uri") == 0)
            break;
    }
    return NULL;
}

/* ---- Leap seconds. One comes only at 23:59 in UTC, so its hour and minute decide its offset. ---- */

enum { MINUTES_IN_DAY = 24 * 60, CLOCK_SIZE = 5 };

/* The places within a clock, and within an offset, follow the first. */
enum {
    IN_CLOCK,
    AT_SECOND = CLOCK_SIZE + 1,
    IN_LEAP_SECOND,
    IN_OFFSET,
    IN_DATE = IN_OFFSET + CLOCK_SIZE,
    DONE
};

typedef struct {
    uint32_t state; /* of the pattern's automaton */
    uint16_t place;
    uint16_t minutes; /* those of the clock so far, or those that the offset still lacks */
} watch;

/* The pattern has already allowed the character. */
static bool watch_character(watch *w, uint32_t code) {
    static const uint32_t weights[AT_SECOND] = {600, 60, 0, 10, 1, 0};
    if (w->place < AT_SECOND) {
        w->minutes = (uint16_t)(w->minutes + weights[w->place++] * (code - '0'));
    } else if (w->place == AT_SECOND) {
        w->place = code == '6' ? IN_LEAP_SECOND : DONE;
    } else if (w->place == IN_LEAP_SECOND && (code == '+' || code == '-')) {
        w->minutes =
            (uint16_t)(code == '+' ? (w->minutes + 1) % MINUTES_IN_DAY : MINUTES_IN_DAY - 1 - w->minutes);
        w->place = IN_OFFSET;
    } else if (w->place == IN_LEAP_SECOND && (code == 'Z' || code == 'z')) {
        return w->minutes == MINUTES_IN_DAY - 1;
    } else if (w->place >= IN_OFFSET && w->place < IN_DATE) {
        const uint32_t weight = weights[w->place++ - IN_OFFSET];
        if (weight && w->minutes / weight != code - '0')
            return false;
        w->minutes = (uint16_t)(weight ? w->minutes % weight : w->minutes);
    } else if (w->place == IN_DATE && (code == 'T' || code == 't')) {
        w->place = IN_CLOCK;
    }
    if (w->place == DONE)
        w->minutes = 0;
    return true;
}

static ead_dfa *check_leap_seconds(ead_work *work, const ead_dfa *dfa, uint16_t first_place) {
    ead_interner states = {0};
    ead_dfa_draft draft = {0};
    ead_intern(work, &states, &(watch){.place = first_place}, sizeof(watch));
    for (size_t i = 0; i < states.entries.count; i++) {
        const watch from = *(const watch *)states.entries.data[i].key;
        watch last = from;
        uint32_t to = (uint32_t)i;
        ead_dfa_begin_state(work, &draft, dfa->states[from.state].shortest == 0);
        for (const ead_edge *e = ead_edges_of(dfa, from.state); e < ead_edges_of(dfa, from.state + 1); e++) {
            for (uint32_t code = e->low; code <= e->high; code++) {
                watch next = {.state = e->to, .place = from.place, .minutes = from.minutes};
                if (!watch_character(&next, code))
                    continue;
                if (memcmp(&next, &last, sizeof next) != 0)
                    to = ead_intern(work, &states, &next, sizeof next);
                last = next;
                ead_dfa_add_edge(work, &draft, code, code, to);
            }
        }
    }
    ead_interner_free(work, &states);
    return ead_dfa_finish(work, &draft);
}

ead_dfa *ead_string_format_compile(ead_work *work, const ead_string_format *format) {
    if (!format->pattern)
        ead_work_fail(work, EAD_ERR_UNSUPPORTED, "the format '%s' cannot be enforced; give a pattern instead",
                      format->name);
    ead_dfa *dfa = ead_regex_compile(work, ead_str_of(format->pattern), EAD_MATCHES_WHOLE, 2, NULL);
    if (format->clock == EAD_NO_CLOCK)
        return dfa;
    return check_leap_seconds(work, dfa, format->clock == EAD_CLOCK_FIRST ? IN_CLOCK : IN_DATE);
}
