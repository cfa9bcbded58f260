// On NVIDIA's GPUs, the tasks of a merged launch wait for earlier ones. Groups draw tasks in order, so a task that is waited
// for belongs to a group that is running, however few of them fit on the device. One work-item speaks for its group.

#define DRAWN 0
#define ENDED 32

// Each group's last draw is beyond the tasks, and the very last wraps the counter to 0.
FUNCTION u32 draw_task(GLOBAL u32 *board, u32 last) {
    u32 task;
    PTX("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(task) : "l"(board + DRAWN), "r"(last) : "memory");
    return task;
}

// Afterwards, what those tasks have written can be read.
FUNCTION void await_tasks(GLOBAL u32 *board, u32 awaited) {
    for (u32 ended = 0; ended < awaited;) {
        PTX("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(ended) : "l"(board + ENDED) : "memory");
    }
}

FUNCTION void end_task(GLOBAL u32 *board) {
    PTX("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(board + ENDED) : "memory");
}

// The group of the very last draw leaves the other counter at 0 too.
FUNCTION void clear_tasks(GLOBAL u32 *board, u32 tasks) {
    await_tasks(board, tasks);
    board[ENDED] = 0;
}
