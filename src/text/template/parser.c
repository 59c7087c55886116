/* Tokens to a tree, by recursive descent. The grammar is Jinja's, which differs from Python's: `**` groups
 * to the left, a sign binds tighter than it, and a filter tighter than any binary operator. */
#include "text/template/lexer.h"
#include "text/template/syntax.h"

typedef struct {
    tpl_lexer token;
    tpl_run *run;
    bool in_loop;       /* whether break and continue have somewhere to go */
    unsigned mentioned; /* a bit for each tpl_special seen in the current macro */
} parser;

static const char *const special_names[] = {
    [SPECIAL_CALLER] = "caller", [SPECIAL_KWARGS] = "kwargs", [SPECIAL_VARARGS] = "varargs"};

/* Tokens */

static bool at(const parser *p, const char *text) {
    return (p->token.kind == TOKEN_NAME || p->token.kind == TOKEN_SYMBOL) && ead_str_is(p->token.text, text);
}

static bool accept(parser *p, const char *text) {
    if (!at(p, text))
        return false;
    ead_tpl_lex(&p->token);
    return true;
}

/* Not inlined, to keep its copy of the lexer off the recursion's frames. */
static __attribute__((noinline)) bool name_then(const parser *p, const char *text) {
    if (p->token.kind != TOKEN_NAME)
        return false;
    parser ahead = *p;
    ead_tpl_lex(&ahead.token);
    return at(&ahead, text);
}

static _Noreturn void unexpected(const parser *p, const char *quote, const char *wanted) {
    p->run->line = p->token.line;
    if (p->token.kind == TOKEN_END)
        ead_tpl_malformed(p->run, "expected %s%s%s, but the template ends", quote, wanted, quote);
    ead_tpl_malformed(p->run, "expected %s%s%s, not '%.*s'", quote, wanted, quote,
                      EAD_STR_ARG(p->token.text));
}

static void expect(parser *p, const char *text) {
    if (!accept(p, text))
        unexpected(p, "'", text);
}

static tpl_value expect_name(parser *p) {
    if (p->token.kind != TOKEN_NAME)
        unexpected(p, "", "a name");
    tpl_value name = ead_tpl_string(p->token.text);
    ead_tpl_lex(&p->token);
    return name;
}

/* Steps through items between commas, where the last may have one too, and takes the closing bracket. */
static bool more_items(parser *p, const char *closing, bool first) {
    if (first || accept(p, ","))
        return !accept(p, closing);
    expect(p, closing);
    return false;
}

/* Nodes */

static tpl_node *make(parser *p, tpl_node_kind kind, tpl_node *a) {
    tpl_node *node = ead_tpl_alloc(p->run, 1, sizeof *node);
    *node = (tpl_node){.kind = kind, .line = p->token.line, .a = a};
    return node;
}

/* Adds to a chain, given its last link, and returns the new last link. */
static tpl_node **append(tpl_node **link, tpl_node *node) {
    *link = node;
    return &node->next;
}

static tpl_node *make_named(parser *p, tpl_node_kind kind, tpl_value name, tpl_node *a) {
    tpl_node *node = make(p, kind, a);
    node->value = name;
    return node;
}

/* Expressions */

static tpl_node *parse_expression(parser *p);
static tpl_node *parse_or(parser *p);

/* One item, or a tuple of them if a comma follows. */
static tpl_node *parse_tuple(parser *p, tpl_node *(*parse_item)(parser *)) {
    tpl_node *first = parse_item(p);
    if (!at(p, ","))
        return first;
    for (tpl_node **link = &first->next; accept(p, ",") && !at(p, ")") && !at(p, "}}") && !at(p, "%}");)
        link = append(link, parse_item(p));
    return make(p, NODE_TUPLE, first);
}

/* Adjacent strings are one. A constant has no store, so that renderings never grow it in place. */
static tpl_node *parse_constant(parser *p) {
    tpl_node *node = make_named(p, NODE_CONSTANT, p->token.value, NULL);
    ead_tpl_lex(&p->token);
    if (node->value.kind == TPL_STRING) {
        for (; p->token.kind == TOKEN_CONSTANT && p->token.value.kind == TPL_STRING; ead_tpl_lex(&p->token))
            node->value = ead_tpl_concat(p->run, node->value, p->token.value);
        node->value.store = NULL;
    }
    return node;
}

static tpl_node *parse_name(parser *p) {
    tpl_node *node = make(p, NODE_CONSTANT, NULL);
    if (accept(p, "true") || accept(p, "True")) {
        node->value = ead_tpl_bool(true);
    } else if (accept(p, "false") || accept(p, "False")) {
        node->value = ead_tpl_bool(false);
    } else if (accept(p, "none") || accept(p, "None")) {
        node->value = TPL_EMPTY(TPL_NONE);
    } else {
        for (unsigned special = SPECIAL_CALLER; special <= SPECIAL_VARARGS; special++)
            p->mentioned |= (unsigned)at(p, special_names[special]) << special;
        node->kind = NODE_LOAD;
        node->value = expect_name(p);
    }
    return node;
}

static tpl_node *parse_primary(parser *p) {
    if (p->token.kind == TOKEN_NAME)
        return parse_name(p);
    if (p->token.kind == TOKEN_CONSTANT)
        return parse_constant(p);
    if (accept(p, "(")) {
        tpl_node *inner = at(p, ")") ? make(p, NODE_TUPLE, NULL) : parse_tuple(p, parse_expression);
        expect(p, ")");
        return inner;
    }
    bool dict = accept(p, "{");
    if (!dict && !accept(p, "["))
        unexpected(p, "", "an expression");
    tpl_node *node = make(p, dict ? NODE_DICT : NODE_LIST, NULL);
    for (tpl_node **link = &node->a; more_items(p, dict ? "}" : "]", link == &node->a);) {
        link = append(link, parse_expression(p));
        if (dict) {
            expect(p, ":");
            link = append(link, parse_expression(p));
        }
    }
    return node;
}

/* From after the opening parenthesis. */
static tpl_node *parse_arguments(parser *p) {
    tpl_node *first = NULL;
    bool named = false;
    for (tpl_node **link = &first; more_items(p, ")", link == &first);) {
        tpl_node *argument = make(p, NODE_ARGUMENT, NULL);
        if (name_then(p, "=")) {
            argument->op = PASS_NAMED;
            argument->value = expect_name(p);
            expect(p, "=");
        } else {
            argument->op = accept(p, "*") ? PASS_LIST : accept(p, "**") ? PASS_DICT : PASS_POSITIONAL;
        }
        if (named && argument->op == PASS_POSITIONAL)
            unexpected(p, "", "a named argument");
        named = argument->op != PASS_POSITIONAL;
        argument->a = parse_expression(p);
        link = append(link, argument);
    }
    return first;
}

static tpl_node *parse_call(parser *p, tpl_node *callee) {
    tpl_node *node = make(p, NODE_CALL, callee);
    node->b = parse_arguments(p);
    return node;
}

static tpl_node *parse_subscript(parser *p, tpl_node *subject) {
    tpl_node *node = make(p, NODE_ITEM, subject);
    if (!at(p, ":"))
        node->b = parse_expression(p);
    if (accept(p, ":")) {
        node->kind = NODE_SLICE;
        if (!at(p, ":") && !at(p, "]"))
            node->c = parse_expression(p);
        if (accept(p, ":") && !at(p, "]"))
            node->d = parse_expression(p);
    }
    if (at(p, ","))
        ead_tpl_lack(p->run, "a comma in a subscript");
    expect(p, "]");
    return node;
}

static tpl_node *parse_dot(parser *p, tpl_node *subject) {
    tpl_node *node = make(p, NODE_ATTRIBUTE, subject);
    if (p->token.kind == TOKEN_CONSTANT && p->token.value.kind == TPL_INT) {
        node->kind = NODE_ITEM;
        node->b = parse_constant(p);
    } else {
        node->value = expect_name(p);
    }
    return node;
}

static tpl_node *parse_postfix(parser *p, tpl_node *node) {
    for (;;) {
        if (accept(p, "."))
            node = parse_dot(p, node);
        else if (accept(p, "["))
            node = parse_subscript(p, node);
        else if (accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

/* A filter or test that we lack fails only when it is reached, since most conversations never do. */
static tpl_node *parse_filter(parser *p, tpl_node *subject) {
    tpl_node *node = make(p, NODE_FILTER, subject);
    node->value = expect_name(p);
    node->builtin = ead_tpl_filter(ead_tpl_view(node->value));
    if (accept(p, "("))
        node->b = parse_arguments(p);
    return node;
}

static tpl_node *parse_test(parser *p, tpl_node *subject) {
    bool negated = accept(p, "not");
    tpl_node *node = make(p, NODE_TEST, subject);
    node->value = expect_name(p);
    node->builtin = ead_tpl_lookup(ead_tpl_tests, ead_tpl_view(node->value));
    if (at(p, "is"))
        ead_tpl_malformed(p->run, "tests cannot be chained");
    bool name = p->token.kind == TOKEN_NAME && !at(p, "else") && !at(p, "or") && !at(p, "and");
    if (accept(p, "("))
        node->b = parse_arguments(p);
    else if (name || p->token.kind == TOKEN_CONSTANT || at(p, "[") || at(p, "{"))
        node->b = make(p, NODE_ARGUMENT, parse_postfix(p, parse_primary(p)));
    return negated ? make(p, NODE_NOT, node) : node;
}

static tpl_node *parse_signed(parser *p) {
    bool negate = accept(p, "-");
    if (!negate && !accept(p, "+"))
        return parse_postfix(p, parse_primary(p));
    ead_tpl_enter(p->run);
    tpl_node *node = make(p, NODE_SIGN, parse_signed(p));
    node->op = negate;
    ead_tpl_leave(p->run);
    return node;
}

static tpl_node *parse_filtered(parser *p) {
    for (tpl_node *node = parse_signed(p);;) {
        if (accept(p, "|"))
            node = parse_filter(p, node);
        else if (accept(p, "is"))
            node = parse_test(p, node);
        else if (accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

enum { LEVEL_OR, LEVEL_AND, LEVEL_NOT, LEVEL_COMPARE, LEVEL_ADD, LEVEL_CONCAT, LEVEL_MULTIPLY, LEVEL_POWER };

typedef struct {
    const char *text;
    int level;
    tpl_operator op;
} infix;

static const infix *next_infix(const parser *p) {
    static const infix table[] = {
        {.text = "or", .level = LEVEL_OR}, {.text = "and", .level = LEVEL_AND},
        {"==", LEVEL_COMPARE, TPL_EQ},     {"!=", LEVEL_COMPARE, TPL_NE},
        {"<", LEVEL_COMPARE, TPL_LT},      {"<=", LEVEL_COMPARE, TPL_LE},
        {">", LEVEL_COMPARE, TPL_GT},      {">=", LEVEL_COMPARE, TPL_GE},
        {"in", LEVEL_COMPARE, TPL_IN},     {"not", LEVEL_COMPARE, TPL_NOT_IN},
        {"+", LEVEL_ADD, TPL_ADD},         {"-", LEVEL_ADD, TPL_SUBTRACT},
        {"~", LEVEL_CONCAT, TPL_CONCAT},   {"*", LEVEL_MULTIPLY, TPL_MULTIPLY},
        {"/", LEVEL_MULTIPLY, TPL_DIVIDE}, {"//", LEVEL_MULTIPLY, TPL_FLOOR_DIVIDE},
        {"%", LEVEL_MULTIPLY, TPL_MODULO}, {"**", LEVEL_POWER, TPL_POWER},
    };
    for (size_t i = 0; i < EAD_COUNT(table); i++)
        if (at(p, table[i].text))
            return &table[i];
    return NULL;
}

/* Takes the operators of this level and tighter ones. */
static tpl_node *parse_infix(parser *p, int level) {
    ead_tpl_enter(p->run);
    tpl_node *left = level <= LEVEL_NOT && accept(p, "not") ? make(p, NODE_NOT, parse_infix(p, LEVEL_NOT))
                                                            : parse_filtered(p);
    tpl_node **comparisons = NULL;
    for (const infix *found; (found = next_infix(p)) && found->level >= level;) {
        tpl_node *node = make(p, NODE_BINARY, left);
        node->op = found->op;
        ead_tpl_lex(&p->token);
        if (found->op == TPL_NOT_IN)
            expect(p, "in");
        tpl_node *right = parse_infix(p, found->level + 1);
        if (found->level == LEVEL_COMPARE) {
            if (!comparisons) {
                left = make(p, NODE_COMPARE, left);
                left->line = node->line;
                comparisons = &left->b;
            }
            node->kind = NODE_OPERAND;
            node->a = right;
            comparisons = append(comparisons, node);
        } else {
            if (found->level <= LEVEL_AND)
                node->kind = found->level == LEVEL_AND ? NODE_AND : NODE_OR;
            node->b = right;
            left = node;
        }
    }
    ead_tpl_leave(p->run);
    return left;
}

static tpl_node *parse_or(parser *p) {
    return parse_infix(p, LEVEL_OR);
}

static tpl_node *parse_expression(parser *p) {
    ead_tpl_enter(p->run);
    tpl_node *node = parse_or(p);
    while (accept(p, "if")) {
        tpl_node *choice = make(p, NODE_CHOICE, parse_or(p));
        choice->b = node;
        if (accept(p, "else"))
            choice->c = parse_expression(p);
        node = choice;
    }
    ead_tpl_leave(p->run);
    return node;
}

/* Targets */

static tpl_node *parse_store(parser *p) {
    unsigned mentioned = p->mentioned;
    tpl_node *node = parse_name(p);
    if (node->kind != NODE_LOAD || (p->in_loop && ead_str_is(ead_tpl_view(node->value), "loop")))
        ead_tpl_malformed(p->run, "cannot assign to a constant or to 'loop'");
    node->kind = NODE_STORE;
    p->mentioned = mentioned;
    return node;
}

static tpl_node *parse_target(parser *p) {
    if (!accept(p, "("))
        return parse_store(p);
    ead_tpl_enter(p->run);
    tpl_node *node = parse_tuple(p, parse_target);
    expect(p, ")");
    ead_tpl_leave(p->run);
    return node;
}

static tpl_node *parse_set_target(parser *p) {
    if (!name_then(p, "."))
        return parse_target(p);
    tpl_node *space = parse_name(p);
    expect(p, ".");
    return make_named(p, NODE_ATTRIBUTE, expect_name(p), space);
}

/* Statements. Each starts after its keyword and ends before the `%}` of its last tag. */

static tpl_node *parse_statements(parser *p);

/* From the end of an opening tag to the keyword of the next tag that belongs to it. */
static tpl_node *parse_body(parser *p) {
    accept(p, ":");
    expect(p, "%}");
    return parse_statements(p);
}

static tpl_node *parse_scope(parser *p, tpl_node *parameters, bool in_loop) {
    bool outer = p->in_loop;
    tpl_node *scope = make(p, NODE_SCOPE, parameters);
    p->in_loop = in_loop;
    scope->b = parse_body(p);
    p->in_loop = outer;
    return scope;
}

static tpl_node *parse_if(parser *p) {
    tpl_node *node = make(p, NODE_IF, NULL), **link = &node->a;
    do {
        tpl_node *branch = make(p, NODE_BRANCH, parse_tuple(p, parse_or));
        branch->b = parse_body(p);
        link = append(link, branch);
    } while (accept(p, "elif"));
    if (accept(p, "else")) {
        *link = make(p, NODE_BRANCH, NULL);
        (*link)->b = parse_body(p);
    }
    expect(p, "endif");
    return node;
}

/* The filter and the body are separate scopes, so each gets a copy of the target. */
static __attribute__((noinline)) tpl_node *parse_loop_target(parser *p, tpl_node **copy) {
    parser again = *p;
    again.in_loop = true;
    *copy = parse_tuple(&again, parse_target);
    return parse_tuple(p, parse_target);
}

static tpl_node *parse_for(parser *p) {
    tpl_node *node = make(p, NODE_FOR, NULL), *copy, *target = parse_loop_target(p, &copy);
    target->next = make_named(p, NODE_STORE, ead_tpl_literal("loop"), NULL);
    expect(p, "in");
    node->a = parse_tuple(p, parse_or);
    if (accept(p, "if")) {
        node->b = make(p, NODE_SCOPE, copy);
        node->b->c = parse_expression(p);
    }
    if (at(p, "recursive"))
        ead_tpl_lack(p->run, "a recursive loop");
    node->c = parse_scope(p, target, true);
    if (accept(p, "else"))
        node->d = parse_scope(p, NULL, p->in_loop);
    expect(p, "endfor");
    return node;
}

/* A block whose text is a value, after any filters. */
static tpl_node *parse_capture(parser *p, bool starts_with_filter, const char *end) {
    tpl_node *result = make(p, NODE_CAPTURED, NULL);
    for (bool more = starts_with_filter; more || accept(p, "|"); more = false)
        result = parse_filter(p, result);
    tpl_node *scope = parse_scope(p, NULL, p->in_loop);
    scope->c = result;
    expect(p, end);
    return make(p, NODE_CAPTURE, scope);
}

static tpl_node *parse_set(parser *p) {
    tpl_node *node = make(p, NODE_SET, NULL);
    node->b = parse_tuple(p, parse_set_target);
    node->a = accept(p, "=") ? parse_tuple(p, parse_expression) : parse_capture(p, false, "endset");
    return node;
}

static tpl_node *parse_filter_block(parser *p) {
    return make(p, NODE_OUTPUT, parse_capture(p, true, "endfilter"));
}

static tpl_node *parse_with(parser *p) {
    tpl_node *node = make(p, NODE_WITH, NULL), *targets = NULL;
    for (tpl_node **target = &targets, **value = &node->a; !at(p, "%}");) {
        if (targets)
            expect(p, ",");
        target = append(target, parse_tuple(p, parse_target));
        expect(p, "=");
        value = append(value, parse_expression(p));
    }
    node->b = parse_scope(p, targets, p->in_loop);
    expect(p, "endwith");
    return node;
}

/* transformers marks the assistant's text with it for training. It only renders its body. */
static tpl_node *parse_generation(parser *p) {
    tpl_node *node = make(p, NODE_WITH, NULL);
    node->b = parse_scope(p, NULL, false);
    expect(p, "endgeneration");
    return node;
}

/* From after the opening parenthesis. */
static tpl_node *parse_parameters(parser *p) {
    tpl_node *first = NULL;
    bool defaults = false;
    for (tpl_node **link = &first; more_items(p, ")", link == &first);) {
        tpl_node *parameter = parse_store(p);
        if ((defaults |= at(p, "="))) {
            expect(p, "=");
            parameter->a = parse_expression(p);
        }
        link = append(link, parameter);
    }
    return first;
}

static tpl_node *parse_macro_body(parser *p, tpl_value name, tpl_node *parameters, const char *end) {
    unsigned outer = p->mentioned;
    p->mentioned = 0;
    tpl_node *scope = parse_scope(p, parameters, false);
    for (unsigned special = SPECIAL_CALLER; special <= SPECIAL_VARARGS; special++) {
        tpl_node **link = &scope->a;
        while (*link && !ead_str_is(ead_tpl_view((*link)->value), special_names[special]))
            link = &(*link)->next;
        if (!*link && p->mentioned >> special & 1) {
            *link = make_named(p, NODE_STORE, ead_tpl_literal(special_names[special]), NULL);
            (*link)->op = (uint8_t)special;
        }
    }
    p->mentioned |= outer;
    expect(p, end);
    return make_named(p, NODE_MACRO, name, scope);
}

static tpl_node *parse_macro(parser *p) {
    tpl_node *node = make(p, NODE_SET, NULL);
    node->b = parse_store(p);
    expect(p, "(");
    node->a = parse_macro_body(p, node->b->value, parse_parameters(p), "endmacro");
    return node;
}

/* The body becomes a macro, passed as the argument `caller`. */
static tpl_node *parse_call_block(parser *p) {
    tpl_node *parameters = accept(p, "(") ? parse_parameters(p) : NULL, *call = parse_expression(p);
    if (call->kind != NODE_CALL)
        ead_tpl_malformed(p->run, "'call' needs a call");
    tpl_node **link = &call->b;
    while (*link)
        link = &(*link)->next;
    tpl_value name = ead_tpl_literal("caller");
    *link = make_named(p, NODE_ARGUMENT, name, parse_macro_body(p, name, parameters, "endcall"));
    (*link)->op = PASS_NAMED;
    return make(p, NODE_OUTPUT, call);
}

static tpl_node *make_jump(parser *p, tpl_flow flow) {
    if (!p->in_loop)
        ead_tpl_malformed(p->run, "'%s' outside a loop", flow == TPL_FLOW_BREAK ? "break" : "continue");
    tpl_node *node = make(p, NODE_JUMP, NULL);
    node->op = flow;
    return node;
}

static tpl_node *parse_break(parser *p) {
    return make_jump(p, TPL_FLOW_BREAK);
}

static tpl_node *parse_continue(parser *p) {
    return make_jump(p, TPL_FLOW_CONTINUE);
}

/* NULL at a keyword that continues or ends an enclosing statement. */
static tpl_node *parse_tag(parser *p) {
    static const struct {
        const char *keyword;
        tpl_node *(*parse)(parser *);
    } tags[] = {{"if", parse_if},           {"for", parse_for},
                {"set", parse_set},         {"macro", parse_macro},
                {"call", parse_call_block}, {"filter", parse_filter_block},
                {"with", parse_with},       {"generation", parse_generation},
                {"break", parse_break},     {"continue", parse_continue}};
    for (size_t i = 0; i < EAD_COUNT(tags); i++) {
        if (accept(p, tags[i].keyword)) {
            tpl_node *node = tags[i].parse(p);
            expect(p, "%}");
            return node;
        }
    }
    if (p->token.kind != TOKEN_NAME)
        unexpected(p, "", "a tag's name");
    if (!at(p, "elif") && !at(p, "else") && !ead_str_starts(p->token.text, "end"))
        ead_tpl_lack(p->run, "the tag '%.*s'", EAD_STR_ARG(p->token.text));
    return NULL;
}

static tpl_node *parse_statements(parser *p) {
    ead_tpl_enter(p->run);
    tpl_node *first = NULL, *node;
    for (tpl_node **link = &first; p->token.kind != TOKEN_END; link = append(link, node)) {
        if (p->token.kind == TOKEN_TEXT) {
            node = make(p, NODE_OUTPUT, make_named(p, NODE_CONSTANT, ead_tpl_string(p->token.text), NULL));
            ead_tpl_lex(&p->token);
        } else if (accept(p, "{{")) {
            node = make(p, NODE_OUTPUT, parse_tuple(p, parse_expression));
            expect(p, "}}");
        } else {
            expect(p, "{%");
            if (!(node = parse_tag(p)))
                break;
        }
    }
    ead_tpl_leave(p->run);
    return first;
}

tpl_node *ead_tpl_parse(tpl_run *run, ead_str source) {
    parser p = {.token = ead_tpl_lexer(run, source), .run = run};
    tpl_node *root = make(&p, NODE_SCOPE, NULL);
    root->b = parse_statements(&p);
    if (p.token.kind != TOKEN_END)
        ead_tpl_malformed(run, "'%.*s' belongs to no open block", EAD_STR_ARG(p.token.text));
    return root;
}
