/* What pytest's JSON cannot reach: invalid UTF-8, failing allocations and threads that share a template. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "support/faults.h"
#include "text/chat/format.h"

static const char source[] =
    "{% macro turn(m) %}<{{ m.role }}>{{ m.content[0].text|default(m.content) }}{% endmacro %}"
    "{% set ns = namespace(text='[' '[') %}"
    "{% for m in messages %}{% set ns.text = ns.text + turn(m) %}{% endfor %}{{ ns.text ~ tools|tojson }}";

static const char request[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"a\", \"reasoning\": \"r\", \"name\": null},"
    " {\"role\": \"assistant\", \"content\": [{\"text\": \"b\"}]}], \"tools\": [{}], \"variables\": {\"v\": "
    "1}}";

typedef struct {
    ead_chat chat;
    json_t *request;
    ead_chat_input input;
} fixture;

static int set_up(void **state) {
    static fixture f;
    f.chat.tokens = json_pack("{s:s}", "bos_token", "<s>");
    f.chat.templates[EAD_CHAT_DEFAULT].present = true;
    f.request = json_loads(request, 0, NULL);
    f.input = (ead_chat_input){.messages = json_object_get(f.request, "messages"),
                               .tools = json_object_get(f.request, "tools"),
                               .variables = json_object_get(f.request, "variables"),
                               .continue_final_message = true};
    *state = &f;
    return (int)ead_template_compile(ead_str_of(source), &f.chat.templates[EAD_CHAT_DEFAULT].compiled, NULL);
}

static int tear_down(void **state) {
    fixture *f = *state;
    ead_template_free(f->chat.templates[EAD_CHAT_DEFAULT].compiled);
    json_decref(f->chat.tokens);
    json_decref(f->request);
    return 0;
}

/* EAD_ERR_FORMAT stands for a wrong prompt. */
static ead_status render(const fixture *f, ead_error *err) {
    ead_marked_text out = {0};
    ead_status status = ead_chat_render(&f->chat, &f->input, &out, err);
    if (status == EAD_OK && (strcmp(out.text.data, "[[<user>a<assistant>b") != 0 || out.n_spans != 2))
        status = EAD_ERR_FORMAT;
    ead_marked_text_free(&out);
    return status;
}

static void invalid_utf8_is_refused(void **state) {
    fixture *f = *state;
    ead_error err;
    ead_template *compiled;
    assert_int_equal(ead_template_compile(ead_str_of("a\n\xE6\xAD"), &compiled, &err), EAD_ERR_FORMAT);
    assert_string_equal(err.message, "line 2: the text is not UTF-8");
    assert_null(compiled);

    json_t *last = json_array_get(f->input.messages, 1);
    json_object_set_new(last, "content", json_string_nocheck("a\xAD"));
    assert_int_equal(render(f, &err), EAD_ERR_ARG);
    assert_string_equal(err.message, "the last message is not UTF-8");
    f->input.continue_final_message = false;
    assert_int_equal(render(f, &err), EAD_ERR_ARG);
    assert_string_equal(err.message, "chat template: a text in the input is not UTF-8 at byte 1");
}

static void each_allocation_may_fail(void **state) {
#ifdef CAN_INJECT_FAULTS
    fixture *f = *state;
    json_t *before = json_deep_copy(f->request);
    long failures = 0;
    for (ead_status status = EAD_ERR_NOMEM; status != EAD_OK; failures++) {
        const fault_holdings held = fault_held();
        fault_arm((fault_plan){FAULT_MEMORY, failures, false});
        status = render(f, NULL);
        assert_int_equal(status, fault_disarm() ? EAD_ERR_NOMEM : EAD_OK);
        assert_false(fault_leaked_since(held));
    }
    assert_true(failures > 20);
    assert_true(json_equal(before, f->request));
    json_decref(before);
#else
    (void)state;
    print_message("malloc can be replaced only with glibc and no sanitizer\n");
    skip();
#endif
}

static void *render_often(void *f) {
    for (int i = 0; i < 500; i++)
        if (render(f, NULL) != EAD_OK)
            return NULL;
    return f;
}

static void threads_share_a_template(void **state) {
    pthread_t thread;
    void *theirs;
    assert_int_equal(pthread_create(&thread, NULL, render_often, *state), 0);
    void *ours = render_often(*state);
    assert_int_equal(pthread_join(thread, &theirs), 0);
    assert_true(ours && theirs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(invalid_utf8_is_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(each_allocation_may_fail, set_up, tear_down),
        cmocka_unit_test_setup_teardown(threads_share_a_template, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
