#include "quantize/bit_allocation.h"

#include <algorithm>

namespace nybble::quantize {

std::vector<size_t> allocate_bytes_among(std::span<const std::vector<Offer>> lists, int64_t spare_bytes) {
  std::vector<size_t> picks(lists.size());
  while (true) {
    double best_return = 0;
    size_t best_list = 0;
    size_t best_offer = 0;
    for (size_t list = 0; list < lists.size(); ++list) {
      const Offer& held = lists[list][picks[list]];
      for (size_t offer = 0; offer < lists[list].size(); ++offer) {
        const int64_t price = lists[list][offer].bytes - held.bytes;
        const double gain =
            (held.loss - lists[list][offer].loss) / static_cast<double>(std::max<int64_t>(price, 1));
        if (price > spare_bytes || gain <= best_return) continue;
        best_return = gain;
        best_list = list;
        best_offer = offer;
      }
    }
    if (best_return == 0) return picks;
    spare_bytes -= lists[best_list][best_offer].bytes - lists[best_list][picks[best_list]].bytes;
    picks[best_list] = best_offer;
  }
}

}  // namespace nybble::quantize
