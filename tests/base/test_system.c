/* The thread pool, and the limits from which its size comes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <ftw.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/pool.h"
#include "base/system.h"

enum { MOST_TASKS = 100, MOST_THREADS = 40 };

typedef struct {
    int runs[MOST_TASKS]; /* plain, so that a missing barrier is a race */
    atomic_int busy[MOST_THREADS];
    atomic_bool clash;
} tally;

static void count_task(void *context, size_t task, size_t thread) {
    tally *t = context;
    if (t->busy[thread]++)
        t->clash = true;
    t->runs[task]++;
    t->busy[thread]--;
}

static void each_task_runs_once(void **state) {
    (void)state;
    for (size_t threads = 1; threads <= MOST_THREADS; threads += threads < 7 ? 2 : 33) {
        ead_pool *pool;
        assert_int_equal(ead_pool_create(threads, &pool, NULL), EAD_OK);
        for (size_t round = 0; round < (threads < MOST_THREADS ? 3000 : 300); round++) {
            tally t = {0};
            ead_pool_run(pool, round % MOST_TASKS, count_task, &t);
            for (size_t task = 0; task < MOST_TASKS; task++)
                assert_int_equal(t.runs[task], task < round % MOST_TASKS);
            assert_false(t.clash);
            if (round % 1000 == 0)
                usleep(10000); /* the workers fall asleep */
        }
        ead_pool_destroy(pool);
    }
}

/* Finishes only if both tasks run at once. */
static void meet_task(void *context, size_t task, size_t thread) {
    (void)task, (void)thread;
    atomic_int *arrived = context;
    for (++*arrived; *arrived < 2;)
        sched_yield();
}

static void sleeping_workers_wake(void **state) {
    (void)state;
    ead_pool *pool;
    assert_int_equal(ead_pool_create(2, &pool, NULL), EAD_OK);
    usleep(20000);
    atomic_int arrived = 0;
    alarm(60);
    ead_pool_run(pool, 2, meet_task, &arrived);
    alarm(0);
    assert_int_equal(arrived, 2);
    ead_pool_destroy(pool);
}

static void the_default_size_follows_affinity(void **state) {
    (void)state;
    cpu_set_t before, one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_in_range(ead_default_threads(), 1, CPU_COUNT(&before));
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    const size_t threads = ead_default_threads();
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    assert_int_equal(threads, 1);
}

static void write_file(const char *root, const char *name, const char *text) {
    char path[EAD_PATH_MAX];
    assert_int_equal(ead_path_join(path, root, name, NULL), EAD_OK);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *where) {
    (void)info, (void)kind, (void)where;
    return remove(path);
}

static void assert_limits(const char *root, const char *membership, size_t cpus, size_t memory) {
    char path[EAD_PATH_MAX];
    write_file(root, "membership", membership);
    assert_int_equal(ead_path_join(path, root, "membership", NULL), EAD_OK);
    const ead_limits limits = ead_cgroup_limits(path, root);
    assert_int_equal(limits.cpus, cpus);
    assert_int_equal(limits.memory, memory);
}

static void cgroup_limits_are_the_tightest_on_the_way_up(void **state) {
    (void)state;
    char root[] = "/tmp/eadem-cgroup-XXXXXX";
    assert_non_null(mkdtemp(root));
    write_file(root, "pod/cpu.max", "250000 100000\n");
    write_file(root, "pod/job/cpu.max", "max 100000\n");
    write_file(root, "pod/memory.max", "max\n");
    write_file(root, "pod/job/memory.max", "5000\n");
    write_file(root, "pod/job/memory.stat", "anon 1000\nfile 3000\n");
    assert_limits(root, "0::/pod/job\n", 3, 4000);
    assert_limits(root, "0::/\n", SIZE_MAX, SIZE_MAX);

    write_file(root, "cpu,cpuacct/cpu.cfs_quota_us", "50000\n"); /* a container sees its group as the root */
    write_file(root, "cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_file(root, "memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_limits(root, "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n", 1, SIZE_MAX);
    write_file(root, "cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_limits(root, "5:cpu,cpuacct:/\n", SIZE_MAX, SIZE_MAX);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static void files_in_tmpfs_count_against_a_cgroup(void **state) {
    (void)state;
    char root[] = "/tmp/eadem-cgroup-XXXXXX";
    assert_non_null(mkdtemp(root));
    write_file(root, "memory.max", "400000000\n");
    write_file(root, "memory.stat",
               "anon 10000000\nfile 330000000\nkernel_stack 1\npagetables 20\nsec_pagetables 0\nsock 300\n"
               "shmem 260000000\nshmem_thp 0\ninactive_anon 270000000\nslab_reclaimable 7\n"
               "slab_unreclaimable 4000\n");
    assert_limits(root, "0::/\n", SIZE_MAX, 130000000 - 4321);

    write_file(root, "memory/memory.limit_in_bytes", "400000000\n");
    write_file(root, "memory/memory.stat",
               "cache 5\nrss 5\nshmem 5\ntotal_cache 330000000\ntotal_rss 10000000\ntotal_rss_huge 0\n"
               "total_shmem 260000000\n");
    assert_limits(root, "4:memory:/\n", SIZE_MAX, 130000000);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once),
        cmocka_unit_test(sleeping_workers_wake),
        cmocka_unit_test(the_default_size_follows_affinity),
        cmocka_unit_test(cgroup_limits_are_the_tightest_on_the_way_up),
        cmocka_unit_test(files_in_tmpfs_count_against_a_cgroup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
