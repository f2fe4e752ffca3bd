#include "bulk/pipeline.h"

#include <future>

#include "bulk/channel.h"
#include "decide/answers.h"
#include "decide/row_scorer.h"

namespace ratoon {
namespace {

constexpr std::size_t kChunkRows = 64;
constexpr std::size_t kChunkBytes = std::size_t{1} << 20;
// Enough short rows for a GPU's next pass.
constexpr std::size_t kChunksAhead = 8;
// Enough for the writer to wait for a disk.
constexpr std::size_t kPassesBehind = 8;
// Bad rows and wide ones take memory without filling a pass.
constexpr std::size_t kPassBytes = std::size_t{64} << 20;

struct PreparedRows {
  std::vector<BulkRow> rows;
  std::vector<std::vector<ScoringTask>> tasks;
  std::size_t bytes = 0;
  // Otherwise timing never ends a pass, so the passes over a file are the same on every run.
  bool input_stalled = false;
};

struct FinishedRows {
  std::vector<BulkRow> rows;
  std::vector<ScoredRow> scored;
};

// A later stage has failed, and has the reason.
struct Abandoned : std::exception {};

template <class T>
class Closer {
 public:
  explicit Closer(Channel<T>& channel) : channel_(channel) {}
  Closer(const Closer&) = delete;
  Closer& operator=(const Closer&) = delete;
  ~Closer() { channel_.close(); }

 private:
  Channel<T>& channel_;
};

void read_rows(RowFeed& source, const RowPrompter& prompter, const PipelineHooks& hooks,
               Channel<PreparedRows>& out) {
  const Closer closer(out);
  std::vector<BulkRow> rows;
  std::size_t bytes = 0;
  const auto send = [&](bool stalled) {
    std::vector<std::vector<ScoringTask>> tasks = prompter.prepare(rows);
    if (!out.send({std::exchange(rows, {}), std::move(tasks), std::exchange(bytes, 0), stalled}))
      throw Abandoned();
  };
  source.on_stall = [&] { send(true); };
  std::exception_ptr failure;
  try {
    while (std::optional<BulkRow> row = source.next()) {
      if (hooks.admit && !hooks.admit(*row)) continue;
      bytes += prompter.bytes_of(*row);
      rows.push_back(std::move(*row));
      if (rows.size() >= kChunkRows || bytes >= kChunkBytes) send(false);
    }
  } catch (...) {
    failure = std::current_exception();
  }
  source.on_stall = nullptr;
  send(false);
  if (failure) std::rethrow_exception(failure);
}

void write_rows(Channel<FinishedRows>& in, std::span<const Question> questions, const DecideOptions& options,
                const PipelineHooks& hooks) {
  const Closer closer(in);
  while (std::optional<FinishedRows> finished = in.receive()) {
    for (std::size_t i = 0; i < finished->rows.size(); ++i) {
      BulkRow& row = finished->rows[i];
      const ScoredRow& scored = finished->scored[i];
      if (!scored.error.empty()) row.reject(scored.error);
      if (row.error.empty()) row.answers = answers_of(questions, scored.scores, options);
    }
    hooks.on_rows(finished->rows);
  }
}

}  // namespace

std::int64_t answer_rows(RowFeed& source, const RowPrompter& prompter, Engine& engine,
                         std::span<const Question> questions, const DecideOptions& options,
                         const PipelineHooks& hooks) {
  Channel<PreparedRows> prepared(kChunksAhead);
  Channel<FinishedRows> finished(kPassesBehind);
  std::deque<BulkRow> open;
  std::size_t open_bytes = 0;
  RowScorer scorer(engine, options, prompter.stems(), [&](std::vector<ScoredRow> scored) {
    open_bytes = 0;
    FinishedRows done{.scored = std::move(scored)};
    for (; done.rows.size() < done.scored.size(); open.pop_front())
      done.rows.push_back(std::move(open.front()));
    if (!finished.send(std::move(done))) throw Abandoned();
  });
  if (hooks.on_start) hooks.on_start(scorer.stems_left_out());

  // A future waits for its thread, so each is destroyed after the closer that lets that thread end.
  auto reader = std::async(std::launch::async, [&] { read_rows(source, prompter, hooks, prepared); });
  const Closer stop_reader(prepared);
  auto writer = std::async(std::launch::async, [&] { write_rows(finished, questions, options, hooks); });
  const Closer stop_writer(finished);
  try {
    while (std::optional<PreparedRows> chunk = prepared.receive()) {
      for (std::size_t i = 0; i < chunk->rows.size(); ++i) {
        open.push_back(std::move(chunk->rows[i]));
        scorer.add(std::move(chunk->tasks[i]));
      }
      open_bytes += chunk->bytes;
      if (chunk->input_stalled || open_bytes >= kPassBytes) scorer.flush();
      if (writer.wait_for(std::chrono::seconds(0)) == std::future_status::ready) throw Abandoned();
    }
    scorer.flush();
  } catch (const Abandoned&) {
    writer.get();
  }
  finished.close();
  writer.get();
  reader.get();
  return scorer.computed_tokens();
}

}  // namespace ratoon
