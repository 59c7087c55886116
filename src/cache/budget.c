#include "cache/budget.h"

enum { WINDOWS_PER_PLACE = 3 }; /* one in use, and those kept at the ends of a prompt and of its reply */

size_t ead_context_bytes(const ead_cache_use *use, size_t context, size_t n_windows) {
    const ead_byte_share *bytes = use->outline->slot;
    const size_t pages = ead_div_up(context, EAD_PAGE);
    const size_t windowed = ead_min(pages, n_windows * ead_window_pages(use->outline, use->rows));
    return pages * bytes[EAD_PAGED].all + windowed * bytes[EAD_WINDOWED].all;
}

size_t ead_longest_context(const ead_cache_use *use, size_t budget, size_t limit, size_t n_windows) {
    const ead_byte_share *bytes = use->outline->slot;
    const size_t windowed = n_windows * ead_window_pages(use->outline, use->rows);
    size_t pages = budget / ead_page_bytes(use->outline);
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
        count = ead_min(count, WINDOWS_PER_PLACE * use->parallel * window);
    return ead_min(count, (budget - context_pages * bytes[EAD_PAGED].all) / bytes[EAD_WINDOWED].all);
}

/* Otherwise a paged slot holds at most a mixture's routes. They are so small that a budget would buy millions
 * of pages, and the cache's tables for those would take more memory than the routes. */
static bool has_paged_keys(const ead_outline *outline) {
    return !outline->window || outline->slot[EAD_PAGED].all > outline->n_layers * ead_route_bytes(outline);
}

ead_capacity ead_capacity_of_budget(const ead_cache_use *use, size_t budget, size_t context) {
    const ead_outline *outline = use->outline;
    const size_t paged_bytes = outline->slot[EAD_PAGED].all, windowed_bytes = outline->slot[EAD_WINDOWED].all;
    const size_t context_pages = ead_div_up(context, EAD_PAGE);
    assert(ead_context_bytes(use, context, 1) <= budget);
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
    paged = ead_min(paged, EAD_MOST_PAGES);
    windowed = ead_min(windowed, paged);
    return (ead_capacity){
        .slots = {[EAD_PAGED] = paged, [EAD_WINDOWED] = windowed},
        .bytes = ead_min(budget, paged * paged_bytes + windowed * windowed_bytes),
    };
}
