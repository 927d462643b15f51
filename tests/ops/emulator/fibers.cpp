// Built without a sanitizer's instrumentation: it is the hardware, not the program under test.
#include "fibers.h"

#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

extern "C" {
// Null unless ThreadSanitizer is loaded.
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
}

namespace emulator {
namespace {

constexpr int kMostThreads = 128;
constexpr unsigned kWithoutOrdering = 1;

struct Fiber {
  void* resume_point[5];
  void* tracked;
  bool started, finished;
};

// Rounds alternate between two sets of state, since a thread may enter one before another has left the last.
struct Meeting {
  int arrived, round;
  bool any[2];
  char order[2];
};

Fiber host, fibers[kMostThreads];
alignas(64) char stacks[kMostThreads][256 * 1024];
Meeting block, warps[kMostThreads / kWarp];
Exchange exchanges[kMostThreads / kWarp][2];
int current, thread_count;
bool moved;
void (*kernel_body)(void*);
void* kernel_argument;
char block_start, block_end;

void acquire(void* address) {
  if (__tsan_acquire) __tsan_acquire(address);
}

void release(void* address) {
  if (__tsan_release) __tsan_release(address);
}

void fiber_main();

[[gnu::noinline]] void enter(Fiber& fiber) {
  static ucontext_t context;
  if (!fiber.started) {
    getcontext(&context);
    context.uc_stack = {stacks[current], 0, sizeof stacks[current]};
    makecontext(&context, fiber_main, 0);
    if (__tsan_create_fiber) fiber.tracked = __tsan_create_fiber(0);
  }
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(fiber.tracked, kWithoutOrdering);
  // Unlike swapcontext, the builtin jumps make no system call.
  if (fiber.started) __builtin_longjmp(fiber.resume_point, 1);
  fiber.started = true;
  setcontext(&context);
}

[[gnu::noinline]] void pass(Fiber& from, Fiber& to) {
  if (!__builtin_setjmp(from.resume_point)) enter(to);
}

void fiber_main() {
  for (;;) {
    acquire(&block_start);
    kernel_body(kernel_argument);
    release(&block_end);
    fibers[current].finished = moved = true;
    pass(fibers[current], host);
  }
}

void meet(Meeting& meeting, int members) {
  const int round = meeting.round;
  moved = true;
  if (++meeting.arrived == members) {
    meeting.arrived = 0;
    meeting.any[++meeting.round % 2] = false;
  }
  while (meeting.round == round) pass(fibers[current], host);
}

}  // namespace

void run_block(int threads, void (*body)(void*), void* argument) {
  thread_count = threads, kernel_body = body, kernel_argument = argument;
  host.started = true;
  if (__tsan_get_current_fiber) host.tracked = __tsan_get_current_fiber();
  for (int thread = 0; thread < threads; ++thread) fibers[thread].finished = false;
  release(&block_start);
  for (bool unfinished = true; unfinished;) {
    unfinished = moved = false;
    for (current = 0; current < threads; ++current) {
      if (!fibers[current].finished) pass(host, fibers[current]);
      unfinished |= !fibers[current].finished;
    }
    if (unfinished && !moved) {
      std::fputs("emulator: some threads wait at a barrier that others never reach\n", stderr);
      std::abort();
    }
  }
  acquire(&block_end);
}

int current_thread() { return current; }

bool block_barrier(bool vote) {
  const int side = block.round % 2;
  block.any[side] |= vote;
  release(&block.order[side]);
  meet(block, thread_count);
  acquire(&block.order[side]);
  return block.any[side];
}

const Exchange& exchange(const uint32_t (&words)[kWords]) {
  Meeting& warp = warps[current / kWarp];
  Exchange& table = exchanges[current / kWarp][warp.round % 2];
  __builtin_memcpy(table[current % kWarp], words, sizeof words);
  meet(warp, kWarp);
  return table;
}

uint32_t read(const Exchange& words, int lane, int index) { return words[lane][index]; }

// PTX's mma.m16n8k16. A lane's words are four of a [16, 16], then two of b [16, 8].
void dot_halves(const Exchange& words, bool bfloat16, float (&sums)[4]) {
  const auto widen = [&](uint32_t word, int k) {
    const uint16_t bits = word >> k % 2 * 16;
    return bfloat16 ? from_bfloat16(bits) : from_half(bits);
  };
  const int lane = current % kWarp;
  // A lane's four sums are those of two rows with two columns.
  for (int k = 0; k < 16; ++k) {
    float a[2], b[2];
    for (int i = 0; i < 2; ++i) {
      a[i] = widen(words[lane / 4 * 4 + k % 8 / 2][i + k / 8 * 2], k);
      b[i] = widen(words[(lane % 4 * 2 + i) * 4 + k % 8 / 2][4 + k / 8], k);
    }
    for (int element = 0; element < 4; ++element) sums[element] += a[element / 2] * b[element % 2];
  }
}

float from_half(uint16_t bits) {
  static float table[1 << 16];
  if (bits && table[bits] == 0) table[bits] = __builtin_bit_cast(_Float16, bits);
  return table[bits];
}

uint16_t to_half(float value) { return __builtin_bit_cast(uint16_t, static_cast<_Float16>(value)); }

float from_bfloat16(uint16_t bits) { return __builtin_bit_cast(float, uint32_t{bits} << 16); }

uint16_t to_bfloat16(float value) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace emulator
