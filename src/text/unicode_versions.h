#pragma once

// A model was trained on the ids that the `tokenizers` library gives. Its patterns follow Unicode 16 and
// its normalizer Unicode 9, whatever the versions of PCRE2 and utf8proc here. These functions bridge the
// gaps.

namespace ratoon {

// A character of the same UTF-8 length that PCRE2, from Unicode 14 on, classifies as `tokenizers`
// classifies `code`. Nearly always that is `code` itself.
char32_t pattern_stand_in(char32_t code);

// Whether normalization has to leave `code` alone and move nothing across it, although utf8proc would not.
bool is_exempt_from_normalization(char32_t code);

}  // namespace ratoon
