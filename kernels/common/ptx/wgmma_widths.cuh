// Inline PTX numbers its operands, so each width of wgmma needs its own lists of accumulators:
// their names in the instruction, and their bindings to the array `sums`.
#pragma once

#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_32 NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_48 NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_64 NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_80 NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NAMES_96 NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_112 NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NAMES_128 NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_144 NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define NAMES_160 NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_176 NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define NAMES_192 NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_208 NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define NAMES_224 NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define NAMES_240 NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define NAMES_256 NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define EIGHT_SUMS(kind, at)                                                                          \
  kind(sums[at]), kind(sums[at + 1]), kind(sums[at + 2]), kind(sums[at + 3]), kind(sums[at + 4]),     \
      kind(sums[at + 5]), kind(sums[at + 6]), kind(sums[at + 7])

#define SUMS_16(kind) EIGHT_SUMS(kind, 0)
#define SUMS_32(kind) SUMS_16(kind), EIGHT_SUMS(kind, 8)
#define SUMS_48(kind) SUMS_32(kind), EIGHT_SUMS(kind, 16)
#define SUMS_64(kind) SUMS_48(kind), EIGHT_SUMS(kind, 24)
#define SUMS_80(kind) SUMS_64(kind), EIGHT_SUMS(kind, 32)
#define SUMS_96(kind) SUMS_80(kind), EIGHT_SUMS(kind, 40)
#define SUMS_112(kind) SUMS_96(kind), EIGHT_SUMS(kind, 48)
#define SUMS_128(kind) SUMS_112(kind), EIGHT_SUMS(kind, 56)
#define SUMS_144(kind) SUMS_128(kind), EIGHT_SUMS(kind, 64)
#define SUMS_160(kind) SUMS_144(kind), EIGHT_SUMS(kind, 72)
#define SUMS_176(kind) SUMS_160(kind), EIGHT_SUMS(kind, 80)
#define SUMS_192(kind) SUMS_176(kind), EIGHT_SUMS(kind, 88)
#define SUMS_208(kind) SUMS_192(kind), EIGHT_SUMS(kind, 96)
#define SUMS_224(kind) SUMS_208(kind), EIGHT_SUMS(kind, 104)
#define SUMS_240(kind) SUMS_224(kind), EIGHT_SUMS(kind, 112)
#define SUMS_256(kind) SUMS_240(kind), EIGHT_SUMS(kind, 120)

// Calls `define` with each width and the names of the six operands after its accumulators.
#define FOR_EACH_WIDTH(define) \
  define(16, "%8", "%9", "%10", "%11", "%12", "%13") \
  define(32, "%16", "%17", "%18", "%19", "%20", "%21") \
  define(48, "%24", "%25", "%26", "%27", "%28", "%29") \
  define(64, "%32", "%33", "%34", "%35", "%36", "%37") \
  define(80, "%40", "%41", "%42", "%43", "%44", "%45") \
  define(96, "%48", "%49", "%50", "%51", "%52", "%53") \
  define(112, "%56", "%57", "%58", "%59", "%60", "%61") \
  define(128, "%64", "%65", "%66", "%67", "%68", "%69") \
  define(144, "%72", "%73", "%74", "%75", "%76", "%77") \
  define(160, "%80", "%81", "%82", "%83", "%84", "%85") \
  define(176, "%88", "%89", "%90", "%91", "%92", "%93") \
  define(192, "%96", "%97", "%98", "%99", "%100", "%101") \
  define(208, "%104", "%105", "%106", "%107", "%108", "%109") \
  define(224, "%112", "%113", "%114", "%115", "%116", "%117") \
  define(240, "%120", "%121", "%122", "%123", "%124", "%125") \
  define(256, "%128", "%129", "%130", "%131", "%132", "%133")
