// The machines that CUDA_SIM_PRICES can name, written as that variable is. It may also hold a list,
// such as "device 2 29 2 38 34 23  66 58 4 76 68 46  memory_query 20". Each word is followed by numbers:
//
//   device, host  For two or more handle sizes, in rising order: the MiB, then the microseconds of create,
//                 map, set access, unmap and release.
//   pinned        For two or more sizes: the MiB, then the microseconds of allocating and freeing.
//   memory_query  The microseconds of cuMemGetInfo.
//
// Prices between two sizes lie on a straight line, and what a list leaves out keeps the H100's price.
// cuMemAlloc costs create, map and set access, and cuMemFree costs unmap and release.
#pragma once

namespace sim {

// Measured on one H100 80GB HBM3 with driver 580.178.04. The handles' rows are medians from `repage check`:
// MiB, then the microseconds of create, map, set access, unmap and release.
constexpr const char* kH100Prices = R"(
  device
        2     11.697      7.731     25.733     23.464     12.190
        4     10.734      7.574     24.923     23.161     13.470
        8     10.768      7.617     25.297     23.101     15.590
       16     11.072      7.720     40.685     31.458     19.789
       32     10.966      7.663     40.282     31.080     27.802
       64     11.357      7.724     40.836     30.899     43.960
      128     11.610      7.539     41.424     31.176     52.302
      256     13.988      7.678     52.159     35.225     89.736
     1024     69.371      7.732     69.511     39.930    328.970
  host
        2    155.685      2.527     63.340     37.763     35.243
        4    407.376      6.538     91.837     46.257    112.784
        8   1112.464      7.939    143.128     60.456    170.068
       16   2903.408     18.775    295.803    105.070    233.180
       32   6029.301     19.935    475.263    144.271    484.436
       64  12486.336     19.391    747.884    214.288   1244.225
  pinned
        0        860
     1024     403500
  memory_query 6.51
)";

// For 2 MiB, from vAttention (arXiv 2405.04437, table 3). Each further 64 MiB adds as much again, a rough fit
// to GMLake (arXiv 2401.08156, table 1).
constexpr const char* kPublishedPrices = R"(
  device
        2    29    2    38    34    23
       66    58    4    76    68    46
)";

}  // namespace sim
