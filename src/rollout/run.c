/* What holds for a whole run, and the records of its lines. */
#include <time.h>

#include "base/system.h"
#include "rollout/line.h"

ead_rollout ead_rollout_defaults(void) {
    ead_rollout rollout = {.request = ead_request_defaults(), .seed = EAD_FRESH_SEED, .shards = 1};
    rollout.request.settings.constraint.reasoning = EAD_REASONING_AUTO;
    return rollout;
}

/* Whoever gives a seed wants the same replies on another day. */
void ead_rollout_settle(ead_rollout *rollout) {
    const int64_t given = rollout->conversation.time;
    if (!rollout->seeded_time)
        rollout->seeded_time = given ? given : EAD_FIXED_TIME;
    if (!rollout->time)
        rollout->time = given || rollout->seed != EAD_FRESH_SEED ? rollout->seeded_time : time(NULL);
    if (rollout->seed == EAD_FRESH_SEED)
        rollout->seed = ead_entropy() >> 11; /* below 2^53, which any reader of JSON holds exactly */
}

/* A reply's own record ends with its stats. */
ead_status ead_line_record(const ead_line *line, ead_reply *reply, size_t i, char **json, ead_error *err) {
    char *own;
    *json = NULL;
    EAD_TRY(ead_reply_record(reply, i, &own, err));
    ead_buffer record = {0};
    ead_buffer_add(&record, own, strlen(own) - strlen("}}"));
    ead_buffer_add(&record, line->stats.data, line->stats.size);
    ead_buffer_add_byte(&record, '}');
    ead_buffer_add(&record, line->carried.data, line->carried.size);
    ead_buffer_add_byte(&record, '}');
    free(own);
    if (record.failed)
        ead_buffer_free(&record);
    *json = record.data;
    return *json ? EAD_OK : ead_fail_nomem(err);
}
