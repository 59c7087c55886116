/* eadem run: one reply, or a chat on a terminal. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json_fields.h"
#include "base/utf8.h"
#include "guards.h"
#include "reply.h"

/* Answers the user's text. The conversation gains both turns, or neither if there was no reply. */
static int take_turn(const options *o, const session *s, ead_buffer *messages, text said) {
    if (ead_utf8_valid_prefix(said.data, said.size) < said.size)
        return refuse("the user's text is not valid UTF-8");
    const size_t before = messages->size;
    add_message(messages, "user", (ead_str){said.data, said.size});
    ead_request request = make_request(o, s);
    ead_conversation conversation = conversation_of(o);
    conversation.settings = &request.settings;
    ead_error err;
    ead_tokens prompt;
    ead_reply *reply = NULL;
    int status = report(tokenize_messages(s, messages, conversation, &prompt, &err), &err);
    if (status == EXIT_SUCCESS)
        status = show_reply(o, s, request, prompt, &reply);

    ead_choice choice;
    const bool answered = reply && ead_reply_read(reply, 0, &choice, NULL) == EAD_OK && choice.n_ids;
    if (answered)
        add_message(messages, "assistant", (ead_str){choice.text, choice.text_size});
    if (answered && messages->failed)
        status = out_of_memory();
    if (!answered || messages->failed) {
        messages->size = before;
        messages->failed = false;
    }
    ead_reply_free(reply);
    ead_free(prompt.ids);
    return status;
}

static int complete(const options *o, const session *s, ead_tokens prompt) {
    ead_reply *reply;
    const int status = show_reply(o, s, make_request(o, s), prompt, &reply);
    ead_reply_free(reply);
    return status;
}

static int answer(const options *o, const session *s, ead_buffer *messages, text said) {
    ead_error err;
    int status = report(ead_text_check_length(s->engine, said.data, said.size, &err), &err);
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
        const bool typed = wait_for_input(STDIN_FILENO);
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

static int chat(const options *o, const session *s, ead_buffer *messages) {
    fputs("Ctrl-C stops a reply, Ctrl-D leaves, and \\ continues a line.\n", stderr);
    text said = {0};
    while (flush_output() && read_message(&said))
        if (said.size)
            answer(o, s, messages, said); /* a turn that fails has said why, and the chat goes on */
    free(said.data);
    return EXIT_SUCCESS;
}

static int converse(const options *o, const session *s, const text *said) {
    if (!(s->info.tasks >> EAD_GENERATE & 1))
        return refuse("this model only %s; use 'eadem serve' or the Python package",
                      s->info.tasks >> EAD_EMBED & 1 ? "embeds" : "reranks");
    if (!o->raw && !s->info.chat_template)
        return refuse("this model has no chat template; add --raw to have it continue the text, or give "
                      "--chat-template-file");
    ead_buffer messages = {0};
    if (o->system)
        add_message(&messages, "system", ead_str_of(o->system));
    int status = messages.failed ? out_of_memory() : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS)
        status = said->data ? answer(o, s, &messages, *said) : chat(o, s, &messages);
    ead_buffer_free(&messages);
    return status;
}

int run_command(const options *o) {
    hold_closed_streams();
    text said = {0};
    ead_tokens ids = {0};
    session s = {0};
    ead_error err;
    int status = EXIT_SUCCESS;
    if (o->prompt_ids)
        status = report(ead_json_read_ids(ead_str_of(o->prompt_ids), "--prompt-ids", &ids, &err), &err);
    else if (o->prompt || o->prompt_file || !isatty(STDIN_FILENO))
        status = read_prompt(o, !o->raw, &said);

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
