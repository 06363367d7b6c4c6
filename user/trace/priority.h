/* How fnbpf competes with the target for the CPU. */
#pragma once

#include <sys/types.h>

/* Urgent: probes must go out promptly, or a waiting command must get its answer. */
void set_urgency(bool urgent);
/* Whether every CPU is busy, so that what fnbpf computes is taken from someone. Takes a few ms. */
bool machine_is_crowded();
/* Of all of fnbpf's threads. */
double own_cpu_ns();
/* Moves this thread to the CPUs on which none of the process's threads runs now, if there are any.
 */
void keep_off_cpus_of(pid_t pid);
/*
 * For putting probes in while threads wait in BPF. Those keep taking the memory map's lock as they
 * yield, and only a real-time thread can make them queue for it.
 */
void set_real_time(bool on);
