/* NUMA nodes, read from a made-up folder, and the policies that the system then reports. */
#include <ftw.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/nodes.h"
#include "base/system.h"
#include "support/unit.h"

static cpu_set_t cpus_of(unsigned bits) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (size_t cpu = 0; cpu < 32; cpu++)
        if (bits >> cpu & 1)
            CPU_SET(cpu, &set);
    return set;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

/* Nodes 0 and 2 have the even and the odd ones of eight processors, and node 3 only memory. */
static size_t count_nodes(ead_nodes *nodes, unsigned allowed, size_t threads) {
    char folder[] = "/tmp/eadem-nodes-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    for (unsigned id = 0; id < 4; id += id ? 1 : 2) {
        snprintf(path, sizeof path, "%s/node%u", folder, id);
        assert_int_equal(mkdir(path, 0700), 0);
    }
    for (unsigned cpu = 0; cpu < 8; cpu++) {
        snprintf(path, sizeof path, "%s/node%u/cpu%u", folder, cpu % 2 * 2, cpu);
        assert_int_equal(mkdir(path, 0700), 0);
    }
    const cpu_set_t set = cpus_of(allowed);
    ead_nodes_read(nodes, folder, &set, threads);
    assert_int_equal(nftw(folder, remove_entry, 4, FTW_DEPTH), 0);
    return nodes->count;
}

static void nodes_count_only_where_threads_divide_evenly(void **state) {
    (void)state;
    ead_nodes nodes;
    assert_int_equal(count_nodes(&nodes, 0x0F, 4), 2);
    const cpu_set_t odd = cpus_of(0x0A);
    assert_true(nodes.ids[0] == 0 && nodes.ids[1] == 2 && CPU_EQUAL(&nodes.cpus[1], &odd));
    assert_int_equal(count_nodes(&nodes, 0xAA, 4), 1); /* all on one */
    assert_int_equal(count_nodes(&nodes, 0x57, 5), 1); /* four and one */
    assert_int_equal(count_nodes(&nodes, 0xFF, 1), 1);
}

static int policy_at(const char *address) {
    int policy = -1;
    syscall(SYS_get_mempolicy, &policy, NULL, 0ul, address, (unsigned long)MPOL_F_ADDR);
    return policy;
}

/* The second node does not exist, so its share keeps the policy of the whole, which shows where it starts. */
static void each_node_is_asked_for_its_share(void **state) {
    (void)state;
    const size_t item = 1 << 17, size = 16 * item;
    char *region = ead_region_map(size);
    if (policy_at(region) != MPOL_DEFAULT)
        skip(); /* a system without NUMA */
    const ead_nodes nodes = {.count = 2, .ids = {0, 63}};
    ead_nodes_interleave(&nodes, region, size);
    ead_nodes_divide(&nodes, region + item, 9, item);
    ead_nodes_divide(&nodes, region + 12 * item, 2, item); /* too small */
    for (size_t i = 0; i < 16; i++)
        assert_int_equal(policy_at(region + i * item), i >= 1 && i <= 5 ? MPOL_PREFERRED : MPOL_INTERLEAVE);
    ead_region_unmap(region, size);
}

static void a_thread_is_bound_to_its_node(void **state) {
    (void)state;
    cpu_set_t before, after;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    ead_nodes nodes = {.count = 2};
    CPU_SET((size_t)sched_getcpu(), &nodes.cpus[1]);
    ead_nodes_bind_thread(&nodes, ead_node_of_thread(3, 6, 2), pthread_self());
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    assert_true(CPU_EQUAL(&after, &nodes.cpus[1]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nodes_count_only_where_threads_divide_evenly),
        cmocka_unit_test(each_node_is_asked_for_its_share),
        cmocka_unit_test(a_thread_is_bound_to_its_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
