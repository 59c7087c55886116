#include "cache/budget.h"

/* Windows or recurrent states: one in use, and those kept at the ends of a prompt and of its reply. */
enum { KEPT_PER_PLACE = 3 };
enum { MORE_STATES = 8 }; /* for the other marks of a long prompt */

size_t ead_context_bytes(const ead_cache_use *use, size_t context, size_t n_sequences) {
    const ead_byte_share *bytes = use->outline->slot;
    const size_t pages = ead_div_up(context, EAD_PAGE);
    const size_t windowed = ead_min(pages, n_sequences * ead_window_pages(use->outline, use->rows));
    return pages * bytes[EAD_PAGED].all + windowed * bytes[EAD_WINDOWED].all +
           n_sequences * ead_state_bytes(use->outline);
}

/* As many as are wanted, within half of the budget, but at least one. */
static size_t states_within(const ead_outline *outline, size_t budget, size_t wanted) {
    const size_t bytes = ead_state_bytes(outline);
    return bytes ? ead_max(1, ead_min(wanted, budget / 2 / bytes)) : 0;
}

size_t ead_longest_context(const ead_cache_use *use, size_t budget, size_t limit, size_t n_sequences) {
    const ead_byte_share *bytes = use->outline->slot;
    const size_t windowed = n_sequences * ead_window_pages(use->outline, use->rows);
    budget -= states_within(use->outline, budget, n_sequences) * ead_state_bytes(use->outline);
    size_t pages = ead_page_bytes(use->outline) ? budget / ead_page_bytes(use->outline) : EAD_MOST_PAGES;
    if (pages >= windowed && bytes[EAD_PAGED].all)
        pages = (budget - windowed * bytes[EAD_WINDOWED].all) / bytes[EAD_PAGED].all;
    else if (pages >= windowed)
        pages = EAD_MOST_PAGES;
    return ead_min(limit, ead_min(pages, EAD_MOST_PAGES) * EAD_PAGE);
}

/* Short sequences need a windowed slot for each page, and long ones few. So the windowed part is what short
 * ones would take, as far as every place can use that and the context still fits. */
static size_t windowed_part(const ead_cache_use *use, size_t budget, size_t context_pages) {
    const ead_byte_share *bytes = use->outline->slot;
    const size_t window = ead_window_pages(use->outline, use->rows);
    size_t count = budget / ead_page_bytes(use->outline);
    if (window < context_pages)
        count = ead_min(count, KEPT_PER_PLACE * use->parallel * window);
    return ead_min(count, (budget - context_pages * bytes[EAD_PAGED].all) / bytes[EAD_WINDOWED].all);
}

/* Otherwise a paged slot holds at most a mixture's routes. They are so small that a budget would buy millions
 * of pages, and the cache's tables for those would take more memory than the routes. */
static bool has_paged_keys(const ead_outline *outline) {
    return !outline->window || outline->slot[EAD_PAGED].all > outline->n_layers * ead_route_bytes(outline);
}

static ead_capacity buy_pages(const ead_cache_use *use, size_t budget, size_t context) {
    const ead_outline *outline = use->outline;
    const size_t paged_bytes = outline->slot[EAD_PAGED].all, windowed_bytes = outline->slot[EAD_WINDOWED].all;
    const size_t context_pages = ead_div_up(context, EAD_PAGE);
    size_t windowed = 0, paged = EAD_MOST_PAGES;
    if (windowed_bytes)
        windowed =
            use->divided && paged_bytes ? windowed_part(use, budget, context_pages) : budget / windowed_bytes;
    if (paged_bytes)
        paged = (use->divided ? budget - windowed * windowed_bytes : budget) / paged_bytes;
    if (!has_paged_keys(outline)) { /* it is enough that every sequence which can run has its pages */
        const size_t window = ead_window_pages(outline, use->rows);
        assert(window > 0);
        paged = ead_min(paged, windowed + context_pages * ead_min(use->parallel, windowed / window));
    }
    if (!ead_page_bytes(outline)) /* pages then hold only tokens, for saved states to hang on */
        paged = context_pages * KEPT_PER_PLACE * use->parallel;
    paged = ead_min(paged, EAD_MOST_PAGES);
    windowed = ead_min(windowed, paged);
    return (ead_capacity){
        .slots = {[EAD_PAGED] = paged, [EAD_WINDOWED] = windowed},
        .bytes = ead_min(budget, paged * paged_bytes + windowed * windowed_bytes),
    };
}

ead_capacity ead_capacity_of_budget(const ead_cache_use *use, size_t budget, size_t context) {
    const size_t state_bytes = ead_state_bytes(use->outline), least = ead_context_bytes(use, context, 1);
    assert(least <= budget);
    if (!state_bytes)
        return buy_pages(use, budget, context);
    const size_t fixed =
        ead_min(states_within(use->outline, budget, KEPT_PER_PLACE * use->parallel + MORE_STATES),
                1 + (budget - least) / state_bytes);
    ead_capacity capacity = buy_pages(use, budget - (use->divided ? fixed : 1) * state_bytes, context);
    const size_t left = use->divided ? budget - capacity.bytes : budget;
    const size_t n_states = ead_min(left / state_bytes, EAD_MOST_PAGES);
    capacity.slots[EAD_RECURRENT] = n_states;
    capacity.bytes = ead_min(budget, capacity.bytes + n_states * state_bytes);
    capacity.places = ead_min(n_states, use->parallel);
    return capacity;
}
