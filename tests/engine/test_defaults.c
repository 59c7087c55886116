/* The defaults are those that the headers describe. */
#include "eadem/eadem.h"
#include "support/unit.h"

static void a_constraint_starts_with_no_form_and_no_budget(void **state) {
    (void)state;
    const ead_constraint both[] = {ead_constraint_defaults(), ead_request_defaults().settings.constraint};
    for (const ead_constraint *c = both; c < both + 2; c++) {
        assert_true(!c->json_schema && !c->regex && !c->n_choices && !c->tools && !c->tool_name);
        assert_true(c->tool_choice == EAD_CALL_AUTO && c->parallel_tool_calls);
        assert_true(c->reasoning == EAD_REASONING_OFF && c->thinking_budget == EAD_NO_BUDGET);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_constraint_starts_with_no_form_and_no_budget)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
