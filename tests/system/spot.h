/* Included in every program that the system tests build. */
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define NO_TAIL_CALL() __asm__ volatile("")

/* The system call is made in place, so that the calling function is the innermost frame. */
#define SPOT(number)                                                                               \
    do {                                                                                           \
        long call = SYS_getsid;                                                                    \
        __asm__ volatile("syscall"                                                                 \
                         : "+a"(call)                                                              \
                         : "D"((long)SPOT_BASE + (number))                                         \
                         : "rcx", "r11", "memory");                                                \
    } while (0)

/* Long enough for the recorder to reach the process's files, also on a busy machine. */
static inline void nap(void)
{
    usleep(200000);
}

/* See Paused in support.py. */
static inline void pause_here(void)
{
    char byte = '.';
    if (write(STDOUT_FILENO, &byte, 1) != 1 || read(STDIN_FILENO, &byte, 1) != 1)
        _exit(1);
}
