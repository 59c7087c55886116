/* Python's operators. Where Python would need a big integer or libm's pow, we refuse. */
#include <math.h>

#include "text/template/builtins.h"

static bool contains(tpl_run *run, tpl_value holder, tpl_value wanted) {
    if (holder.kind == TPL_STRING)
        return ead_tpl_search(run, holder, ead_tpl_need(run, wanted, TPL_STRING), 0) != SIZE_MAX;
    if (holder.kind == TPL_DICT || holder.kind == TPL_KEYS)
        return ead_tpl_find(run, holder, wanted) != NULL;
    tpl_value items = ead_tpl_iterate(run, holder);
    for (size_t i = 0; i < items.size; i++) {
        if (ead_tpl_equal(run, ead_tpl_at(items, i), wanted)) {
            if (holder.kind == TPL_GENERATOR)
                holder.object->interrupted = true;
            return true;
        }
    }
    return false;
}

static bool holds(tpl_run *run, tpl_operator op, tpl_value a, tpl_value b) {
    if (op == TPL_EQ || op == TPL_NE)
        return ead_tpl_equal(run, a, b) == (op == TPL_EQ);
    if (op == TPL_IN || op == TPL_NOT_IN)
        return contains(run, b, a) == (op == TPL_IN);
    int order = ead_tpl_compare(run, a, b);
    return order == 0 ? op == TPL_LE || op == TPL_GE : (order < 0) == (op == TPL_LT || op == TPL_LE);
}

/* Returns whether it overflows. */
static bool power(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static tpl_value on_integers(tpl_run *run, tpl_operator op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflow = false;
    if (op == TPL_ADD) {
        overflow = __builtin_add_overflow(a, b, &result);
    } else if (op == TPL_SUBTRACT) {
        overflow = __builtin_sub_overflow(a, b, &result);
    } else if (op == TPL_MULTIPLY) {
        overflow = __builtin_mul_overflow(a, b, &result);
    } else if (op == TPL_POWER) {
        overflow = power(a, b, &result);
    } else if (b == -1) { /* where C's division can trap */
        overflow = op == TPL_FLOOR_DIVIDE && __builtin_sub_overflow((int64_t)0, a, &result);
    } else {
        bool adjust = a % b != 0 && (a < 0) != (b < 0);
        result = op == TPL_MODULO ? a % b + (adjust ? b : 0) : a / b - adjust;
    }
    if (overflow)
        ead_tpl_lack(run, "an integer beyond 64 bits");
    return ead_tpl_int(result);
}

static double on_reals(tpl_operator op, double a, double b) {
    if (op == TPL_ADD || op == TPL_SUBTRACT)
        return op == TPL_ADD ? a + b : a - b;
    if (op == TPL_MULTIPLY || op == TPL_DIVIDE)
        return op == TPL_MULTIPLY ? a * b : a / b;
    /* The remainder takes the divisor's sign, and the quotient is the whole number that goes with it. */
    double rest = fmod(a, b);
    bool adjust = rest != 0 && (rest < 0) != (b < 0);
    if (op == TPL_MODULO)
        return adjust ? rest + b : copysign(rest, b);
    double quotient = (a - rest) / b - adjust, whole = floor(quotient);
    return quotient == 0 ? copysign(0, a / b) : whole + (quotient - whole > 0.5);
}

static tpl_value on_numbers(tpl_run *run, tpl_operator op, tpl_value a, tpl_value b) {
    bool whole = ead_tpl_is_whole(a) && ead_tpl_is_whole(b);
    double x = ead_tpl_need_real(run, a), y = ead_tpl_need_real(run, b);
    /* Jinja2 reads -2 ** n as (-2) ** n or as -(2 ** n), depending on what it can fold. */
    if (op == TPL_POWER && (!whole || x < 0 || y < 0))
        ead_tpl_lack(run, "'**' on a float or a negative number");
    if (op >= TPL_DIVIDE && op <= TPL_MODULO && y == 0)
        ead_tpl_raise(run, "division by zero");
    if (op == TPL_DIVIDE && whole && (fabs(x) >= 0x1p53 || fabs(y) >= 0x1p53))
        ead_tpl_lack(run, "'/' on an integer beyond 53 bits");
    if (!whole && op >= TPL_FLOOR_DIVIDE) /* fmod takes a turn for each bit of the quotient */
        ead_tpl_charge(run, 500);
    tpl_value result = whole && op != TPL_DIVIDE ? on_integers(run, op, a.integer, b.integer)
                                                 : ead_tpl_float(run, on_reals(op, x, y));
    result.mark = a.mark ? a.mark : b.mark;
    return result;
}

static tpl_value add_strings(tpl_run *run, tpl_value a, tpl_value b) {
    if (!a.safe && !b.safe)
        return ead_tpl_concat(run, a, b);
    tpl_value left = ead_tpl_escape(run, a), sum = ead_tpl_concat(run, left, ead_tpl_escape(run, b));
    sum.safe = true;
    return sum;
}

static tpl_value repeat(tpl_run *run, tpl_value value, int64_t times) {
    size_t begin = run->text.size;
    tpl_value result = TPL_EMPTY(value.kind);
    for (int64_t i = 0; i < times && value.size; i++) {
        if (value.kind == TPL_STRING)
            ead_tpl_write_string(run, value);
        else
            ead_tpl_push_all(run, &result, value);
    }
    if (value.kind == TPL_STRING)
        result = ead_tpl_take(run, begin);
    result.safe = value.safe;
    return result;
}

static bool repeats(tpl_value value, tpl_value times) {
    return (value.kind == TPL_STRING || ead_tpl_is_array(value)) && ead_tpl_is_whole(times);
}

tpl_value ead_tpl_operate(tpl_run *run, tpl_operator op, tpl_value a, tpl_value b) {
    if (op <= TPL_NOT_IN)
        return ead_tpl_bool(holds(run, op, a, b));
    if (op == TPL_CONCAT) {
        a = ead_tpl_to_string(run, a);
        return ead_tpl_concat(run, a, ead_tpl_to_string(run, b));
    }
    if (ead_tpl_is_number(a) && ead_tpl_is_number(b))
        return on_numbers(run, op, a, b);
    if (op == TPL_ADD && a.kind == TPL_STRING && b.kind == TPL_STRING)
        return add_strings(run, a, b);
    if (op == TPL_ADD && a.kind == b.kind && ead_tpl_is_array(a)) {
        ead_tpl_push_all(run, &a, b);
        return a;
    }
    if (op == TPL_MULTIPLY && (repeats(a, b) || repeats(b, a)))
        return repeats(a, b) ? repeat(run, a, b.integer) : repeat(run, b, a.integer);
    if (op == TPL_MODULO && a.kind == TPL_STRING)
        return ead_tpl_format_percent(run, a, b);

    static const char *const symbols[] = {"+", "-", "~", "*", "/", "//", "%", "**"};
    ead_tpl_need_defined(run, a);
    ead_tpl_need_defined(run, b);
    ead_tpl_raise(run, "cannot apply '%s' to %s and %s", symbols[op - TPL_ADD], ead_tpl_kind_name(a),
                  ead_tpl_kind_name(b));
}

tpl_value ead_tpl_sign(tpl_run *run, tpl_value number, bool negate) {
    ead_tpl_need_real(run, number);
    return on_numbers(run, TPL_MULTIPLY, number, ead_tpl_int(negate ? -1 : 1));
}
