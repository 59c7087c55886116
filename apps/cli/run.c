/* eadem run: one reply, or a chat on a terminal. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fields.h"
#include "guards.h"
#include "reply.h"

static int add_message(json_t *messages, const char *role, const char *content, size_t size) {
    json_error_t fault;
    json_t *message = json_pack_ex(&fault, 0, "{s:s, s:s%}", "role", role, "content", content, size);
    if (!message && json_error_code(&fault) == json_error_invalid_utf8)
        return refuse("the %s's text is not valid UTF-8", role);
    return json_array_append_new(messages, message) == 0 ? EXIT_SUCCESS : out_of_memory();
}

/* Answers the user's text. The conversation gains both turns, or neither if there was no reply. */
static int take_turn(const options *o, const session *s, json_t *messages, text said) {
    const size_t before = json_array_size(messages);
    int status = add_message(messages, "user", said.data, said.size);
    char *json = status == EXIT_SUCCESS ? json_dumps(messages, JSON_COMPACT) : NULL;
    if (status == EXIT_SUCCESS && !json)
        status = out_of_memory();
    ead_error err;
    ead_tokens prompt = {0};
    ead_reply *reply = NULL;
    if (status == EXIT_SUCCESS) {
        const ead_conversation conversation = {.messages = json, .variables = o->variables, .time = o->time};
        status = report(ead_tokenize_chat(s->model, &conversation, &prompt, &err), &err);
    }
    if (status == EXIT_SUCCESS)
        status = show_reply(o, s, prompt, &reply);

    ead_choice choice;
    const bool answered = reply && ead_reply_read(reply, 0, &choice, NULL) == EAD_OK && choice.n_ids;
    if (!answered || add_message(messages, "assistant", choice.text, choice.text_size) != EXIT_SUCCESS)
        json_array_remove(messages, before);
    ead_reply_free(reply);
    ead_free(prompt.ids);
    free(json);
    return status;
}

static int complete(const options *o, const session *s, ead_tokens prompt) {
    ead_reply *reply;
    const int status = show_reply(o, s, prompt, &reply);
    ead_reply_free(reply);
    return status;
}

static int answer(const options *o, const session *s, json_t *messages, text said) {
    ead_error err;
    const size_t context = ead_engine_get_info(s->engine).context;
    int status = report(check_beginning(s, context, (ead_text){said.data, said.size}, &err), &err);
    if (status != EXIT_SUCCESS)
        return status;
    if (!o->raw)
        return take_turn(o, s, messages, said);
    ead_tokens prompt;
    status = report(ead_tokenize(s->model, said.data, said.size, !o->no_bos, &prompt, &err), &err);
    if (status == EXIT_SUCCESS)
        status = complete(o, s, prompt);
    ead_free(prompt.ids);
    return status;
}

/* Reads one message, in which a backslash at the end of a line continues it. False at the end of input. */
static bool read_message(text *said) {
    char *line = NULL;
    size_t capacity = 0;
    bool more = true, open = true;
    take_interrupt(); /* one that came as the last reply ended is not for the next */
    for (said->size = 0; more;) {
        fputs(said->size ? ". " : "> ", stderr);
        const bool typed = wait_for_line();
        const ssize_t size = typed ? getline(&line, &capacity, stdin) : 0;
        char *longer = size > 0 ? realloc(said->data, said->size + (size_t)size) : NULL;
        if (!longer) {
            if (size > 0)
                out_of_memory();
            open = !typed;
            fputs(open ? "\n(Ctrl-D leaves)\n" : "\n", stderr);
            said->size = 0;
            break;
        }
        more = size >= 2 && line[size - 2] == '\\' && line[size - 1] == '\n';
        const size_t kept = (size_t)size - (line[size - 1] == '\n');
        if (more)
            line[kept - 1] = '\n';
        memcpy(longer + said->size, line, kept);
        *said = (text){longer, said->size + kept};
    }
    free(line);
    return open;
}

static int chat(const options *o, const session *s, json_t *messages) {
    fputs("Ctrl-C stops a reply, Ctrl-D leaves, and \\ continues a line.\n", stderr);
    text said = {0};
    while (flush_output() && read_message(&said))
        if (said.size)
            answer(o, s, messages, said); /* a turn that fails has said why, and the chat goes on */
    free(said.data);
    return EXIT_SUCCESS;
}

static int parse_ids(const char *json, ead_tokens *out) {
    ead_error err;
    json_t *array = json_loads(json, 0, NULL);
    const ead_status status = read_ids(array, "--prompt-ids", out, &err);
    json_decref(array);
    return report(status, &err);
}

static int converse(const options *o, const session *s, const text *said) {
    if (!o->raw && !s->info.chat_template)
        return refuse("this model has no chat template; add --raw to have it continue the text");
    json_t *messages = json_array();
    int status = messages ? EXIT_SUCCESS : out_of_memory();
    if (status == EXIT_SUCCESS && o->system)
        status = add_message(messages, "system", o->system, strlen(o->system));
    if (status == EXIT_SUCCESS)
        status = said->data ? answer(o, s, messages, *said) : chat(o, s, messages);
    json_decref(messages);
    return status;
}

int run_command(const options *o) {
    guard_command();
    text said = {0};
    ead_tokens ids = {0};
    session s = {0};
    int status = EXIT_SUCCESS;
    if (o->prompt_ids)
        status = parse_ids(o->prompt_ids, &ids);
    else if (o->prompt || o->prompt_file || !isatty(STDIN_FILENO))
        status = read_prompt(o, &said);
    if (!o->raw && !o->prompt && said.size && said.data[said.size - 1] == '\n')
        said.size--; /* a file's last newline is not part of the message */
    if (status == EXIT_SUCCESS && said.data && said.size == 0 && !o->raw)
        status = refuse("the prompt is empty; give one with -p, with -f or on standard input");

    if (status == EXIT_SUCCESS)
        status = open_session(o, WITH_ENGINE, &s);
    if (status == EXIT_SUCCESS) {
        catch_interrupts();
        status = o->prompt_ids ? complete(o, &s, ids) : converse(o, &s, &said);
    }
    close_session(&s);
    free(ids.ids);
    free(said.data);
    return status;
}
