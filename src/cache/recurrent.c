#include "cache/recurrent.h"

static const ead_need one_state = {{[EAD_RECURRENT] = 1}};

ead_tree_place ead_place_in_table(const ead_cache *cache, const ead_page_table *table, const int32_t *tokens,
                                  size_t length) {
    const size_t index = (length - 1) / EAD_PAGE;
    return (ead_tree_place){
        .parent = index ? table->pages[index - 1] : cache->root,
        .partition = &table->partition,
        .tokens = tokens ? tokens + index * EAD_PAGE : cache->pages[table->pages[index]].tokens,
        .count = length - index * EAD_PAGE,
    };
}

void ead_recurrent_start(ead_cache *cache, ead_page_table *table, uint32_t saved) {
    ead_table_state *state = &table->state;
    if (!ead_cache_recurs(cache) || state->is_held)
        return;
    assert(cache->n_free_places > 0);
    state->is_held = true;
    state->place = cache->free_places[--cache->n_free_places];
    state->length = table->length;
    state->saved_at = table->length;
    state->trail = 0;
    if (saved != EAD_NO_SLOT && !ead_cache_has_room(cache, one_state)) {
        ead_state_unlink(cache, saved);
        state->slot = saved;
        state->saved_at = 0;
        return;
    }
    state->slot = ead_cache_take_slot(cache, EAD_RECURRENT);
    if (saved == EAD_NO_SLOT)
        return;
    cache->executor->copy_slot(cache->executor, EAD_RECURRENT, state->slot, saved);
    ead_slots_release(&cache->pools[EAD_RECURRENT], saved, cache->clock++);
}

/* ---- Saving ---- */

bool ead_table_has_mark(const ead_page_table *table, size_t from, size_t to) {
    for (size_t i = 0; i < table->state.n_marks; i++)
        if (table->state.marks[i] >= from && table->state.marks[i] <= to)
            return true;
    return false;
}

void ead_table_mark(ead_page_table *table, size_t position) {
    ead_table_state *state = &table->state;
    if (state->n_marks < EAD_MOST_MARKS && !ead_table_has_mark(table, position, position))
        state->marks[state->n_marks++] = (uint32_t)position;
}

/* The first position after `from` that is worth a save, or SIZE_MAX. Snapshots hold only whole pages, so they
 * need the start of a mark's page too. */
static size_t next_save(const ead_cache *cache, const ead_table_state *state, size_t from) {
    size_t next = SIZE_MAX;
    for (const uint32_t *mark = state->marks; mark < state->marks + state->n_marks; mark++) {
        const size_t page_start = (size_t)*mark / EAD_PAGE * EAD_PAGE;
        if (*mark > from && *mark >= state->saved_at + EAD_LEAST_SAVED)
            next = ead_min(next, *mark);
        if (cache->is_stored && page_start > from)
            next = ead_min(next, page_start);
    }
    return next;
}

/* Where room is short, the last position is the likeliest to be wanted, so it takes the slot of the one
 * before. */
static bool plan_save(ead_cache *cache, ead_table_state *state, size_t position) {
    if (state->n_saves < EAD_MOST_SAVES && ead_cache_has_room(cache, one_state))
        state->saves[state->n_saves++].slot = ead_cache_take_slot(cache, EAD_RECURRENT);
    if (state->n_saves == 0)
        return false;
    state->saves[state->n_saves - 1].position = (uint32_t)position;
    state->saved_at = position;
    return true;
}

static void drop_trail(ead_cache *cache, const ead_page_table *table) {
    if (!table->state.trail)
        return;
    const uint32_t slot = ead_state_at(cache, ead_place_in_table(cache, table, NULL, table->state.trail));
    if (slot != EAD_NO_SLOT)
        ead_state_discard(cache, slot);
}

/* A reply may end anywhere, and a snapshot of it needs the state at the start of its last page. So one saved
 * state, the trail, follows it from page to page. */
static void move_trail(ead_cache *cache, ead_page_table *table, size_t from) {
    ead_table_state *state = &table->state;
    const size_t page_start = state->length / EAD_PAGE * EAD_PAGE;
    if (page_start <= from || ead_table_has_mark(table, page_start, SIZE_MAX))
        return;
    drop_trail(cache, table);
    state->trail = plan_save(cache, state, page_start) ? page_start : 0;
}

static void plan_saves(ead_cache *cache, ead_page_table *table, size_t from) {
    ead_table_state *state = &table->state;
    assert(state->n_saves == 0);
    for (size_t at = next_save(cache, state, from); at <= state->length; at = next_save(cache, state, at))
        plan_save(cache, state, at);
    if (cache->is_stored && !table->partition.owner)
        move_trail(cache, table, from);
}

ead_run ead_cache_run(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t position,
                      size_t n_rows, size_t n_sure) {
    ead_run run = {
        .tokens = tokens,
        .slots = {[EAD_PAGED] = table->pages, [EAD_WINDOWED] = table->windowed},
        .position = position,
        .n_rows = n_rows,
        .long_context = table->partition.long_context,
    };
    ead_table_state *state = &table->state;
    if (!state->is_held)
        return run;
    assert(state->length <= position && (n_sure == 0 || position == table->length));
    run.state = (ead_run_state){.slot = state->slot, .place = state->place, .before = state->length};
    if (n_sure) {
        state->length = position + n_sure;
        plan_saves(cache, table, run.state.before);
        run.state.saves = state->saves;
        run.state.n_saves = state->n_saves;
    }
    run.state.after = state->length;
    return run;
}

static void save_or_free(ead_cache *cache, const ead_page_table *table, ead_save save) {
    if (save.position <= table->length)
        ead_state_save(cache, save.slot, ead_place_in_table(cache, table, NULL, save.position));
    else
        ead_slots_free(&cache->pools[EAD_RECURRENT], save.slot);
}

void ead_recurrent_commit(ead_cache *cache, ead_page_table *table) {
    ead_table_state *state = &table->state;
    for (size_t i = 0; i < state->n_saves; i++)
        save_or_free(cache, table, state->saves[i]);
    state->n_saves = 0;
}

void ead_recurrent_release(ead_cache *cache, ead_page_table *table) {
    ead_table_state *state = &table->state;
    if (!state->is_held)
        return;
    ead_recurrent_commit(cache, table);
    if (state->length >= state->saved_at + EAD_LEAST_SAVED)
        save_or_free(cache, table, (ead_save){.position = (uint32_t)state->length, .slot = state->slot});
    else
        ead_slots_free(&cache->pools[EAD_RECURRENT], state->slot);
    cache->free_places[cache->n_free_places++] = state->place;
    state->is_held = false;
}

/* ---- Stored state ---- */

uint32_t ead_cache_state_after(const ead_cache *cache, uint32_t id) {
    const ead_page *page = &cache->pages[id];
    const ead_tree_place end = {
        .parent = page->parent, .partition = &page->partition, .tokens = page->tokens, .count = EAD_PAGE};
    return ead_state_at(cache, end);
}

bool ead_cache_insert_state(ead_cache *cache, const ead_page_table *table, const void *bytes) {
    if (!ead_cache_has_room(cache, one_state))
        return false;
    const uint32_t slot = ead_cache_take_slot(cache, EAD_RECURRENT);
    cache->executor->write_slot(cache->executor, EAD_RECURRENT, slot, bytes);
    ead_state_save(cache, slot, ead_place_in_table(cache, table, NULL, table->length));
    return true;
}
