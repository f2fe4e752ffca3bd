#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ratoon/error.h"
#include "ratoon/token.h"

namespace ratoon {

/// How a token is drawn. What is unset comes from the checkpoint's generation_config.json.
/// The steps apply in the order of these fields.
struct Sampling {
  /// Divides the positive logits of all tokens in the session, and multiplies the negative ones.
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;   ///< Subtracted once for a token that this reply has used.
  std::optional<double> frequency_penalty;  ///< Subtracted for each time that it has.
  std::optional<double> temperature;        ///< 0 takes the most probable token.
  std::optional<int> top_k;                 ///< 0 keeps every token.
  std::optional<double> top_p;
  std::optional<double> min_p;
  /// With the same tokens before it, a seed gives the same reply for any number of drafts. Default: random.
  std::optional<std::uint64_t> seed;
};

/// How far the reading of a prompt has come.
struct Progress {
  int read_tokens = 0;
  int total_tokens = 0;  ///< That this call has to read.
};

/// Is called before each pass over a prompt, and returns whether to go on. If not, the session keeps what it
/// has read. It must not use the model's sessions.
using ProgressCallback = std::function<bool(const Progress&)>;

/// How one reply is generated.
struct DecodeOptions {
  std::optional<int> max_tokens;  ///< Default: until the context is full.
  /// Tokens to guess ahead and verify in one pass, from 0 to 8. They change the speed and never the reply.
  /// Default: chosen from how many were accepted lately.
  std::optional<int> draft_tokens;
  Sampling sampling;
  std::optional<std::vector<Token>> end_tokens;  ///< Default: the checkpoint's.
  ProgressCallback on_progress;                  ///< For the prompt of `generate`.
};

/// Names a session's whole state at one moment. Any change to the session makes it stale.
class Boundary {
 public:
  /// How many tokens the session held.
  int position() const { return position_; }

  bool operator==(const Boundary&) const = default;

 private:
  friend struct SessionState;

  int position_ = 0;
  std::uint64_t session_ = 0;
  std::uint64_t change_ = 0;
};

enum class FinishReason {
  stop,       ///< An end token, which is the last of the tokens.
  length,     ///< `max_tokens`, or the end of the context.
  cancelled,  ///< A callback returned false.
};

/// One reply.
struct Generation {
  std::vector<Token> tokens;
  FinishReason finish_reason = FinishReason::length;
  int read_tokens = 0;   ///< Of the prompt of `generate`: those that the session could not reuse.
  int verify_steps = 0;  ///< Passes through the model, not counting one that only commits the last token.
  int drafted_tokens = 0;
  int accepted_tokens = 0;  ///< Of the drafted ones.
  Boundary boundary;        ///< After the last token.
};

struct YieldedToken {
  Token token = 0;
  int position = 0;  ///< In the session, from 0.
};

/// Takes each token as it is yielded, and returns whether to go on. It must not use the model's sessions.
using TokenCallback = std::function<bool(const YieldedToken&)>;

/// A reply that is generated as it is asked for. It must not outlive its session. Between calls the model is
/// free for other sessions, and this one holds every token that was returned, and no other.
class TokenStream {
 public:
  TokenStream(TokenStream&&) noexcept;
  TokenStream& operator=(TokenStream&&) noexcept;
  ~TokenStream();

  /// The tokens of one more pass, or none when the reply is over. Throws InputError if anything else has
  /// changed the session.
  std::vector<Token> next();
  /// So far. Until it is over, the finish reason is `cancelled`.
  Generation reply() const;

 private:
  friend class Session;
  struct Impl;
  explicit TokenStream(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

struct SessionState;

/// A sequence of tokens that a model has read, and can continue or cut back without reading it again.
/// LanguageModel makes one. A session serves one thread at a time, and shares its model's cache with the
/// others.
///
/// Bad input throws InputError, and leaves the session as it was. So does a CapacityError, except that the
/// tokens already yielded stay. After a DeviceError the session may be empty.
class Session {
 public:
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// Forgets everything, then reads `tokens`.
  Boundary prefill_empty(std::span<const Token> tokens, const ProgressCallback& on_progress = {});

  /// Reads `suffix` after what the session holds. `start_pos` must be the boundary's position.
  Boundary prefill_append(std::span<const Token> suffix, int start_pos, const Boundary& boundary,
                          const ProgressCallback& on_progress = {});

  /// Generates from the boundary. However it ends, an exception from `on_token` included, the session then
  /// holds every token that was yielded, and no other.
  Generation decode_spec_stream(const DecodeOptions& options, const Boundary& boundary,
                                const TokenCallback& on_token = {});

  /// The same for a caller that pulls the tokens.
  TokenStream stream(const DecodeOptions& options, const Boundary& boundary);

  /// Keeps the first `position` tokens. A hybrid model restores its nearest snapshot and reads the rest
  /// again.
  Boundary truncate_or_restore(int position);

  /// A second session with the same tokens. It shares their cache, and copies nothing.
  Session fork() const;

  /// Makes `prompt` the session's tokens, reading only those after the part that it already holds, and then
  /// generates.
  Generation generate(std::span<const Token> prompt, const DecodeOptions& options = {},
                      const TokenCallback& on_token = {});

  Boundary boundary() const;
  const std::vector<Token>& tokens() const;
  /// Of the next token, over the whole vocabulary. The session must hold a token.
  std::vector<float> logits() const;

 private:
  friend class Host;

  explicit Session(std::unique_ptr<SessionState> impl);

  std::unique_ptr<SessionState> impl_;
};

}  // namespace ratoon
