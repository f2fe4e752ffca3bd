#include <fmt/format.h>

#include "decide/names.h"
#include "evaluate/plots.h"
#include "evaluate/report_style.h"
#include "evaluate/summary.h"

namespace ratoon {
namespace {

// With more, each question's lists start folded.
constexpr std::size_t kUnfoldedQuestions = 6;

// Users' text reaches the page only through here, and never as an attribute. The element keeps right-to-left
// text from reordering what is around it.
std::string as_text(std::string_view bytes) {
  std::string html = "<bdi>";
  for (const char byte : without_controls(bytes, "\t\r\n")) {
    switch (byte) {
      case '&': html += "&amp;"; break;
      case '<': html += "&lt;"; break;
      case '>': html += "&gt;"; break;
      default: html += byte;
    }
  }
  return html + "</bdi>";
}

std::string cell_html(const FigureCell& cell) {
  return cell.before.empty() ? cell.value : fmt::format("<small>{} →</small> {}", cell.before, cell.value);
}

std::string summary_html(const Findings& findings) {
  const SummaryTable table = summary_table(findings);
  std::string html =
      fmt::format(R"(<section id="summary"><h2>Summary</h2><p>{} <span class="soft">{}</span></p>)"
                  R"(<div class="scroll"><table><thead><tr><th>Question</th>)",
                  rows_sentence(findings), fmt::join(threshold_notes(findings), " "));
  for (const std::string_view title : table.titles)
    html += fmt::format(R"(<th class="number">{}</th>)", title);
  html += "</tr></thead><tbody>\n";
  for (std::size_t i = 0; i < table.lines.size(); ++i) {
    const auto& [name, cells] = table.lines[i];
    html += i < findings.questions.size()
                ? fmt::format(R"(<tr><th><a href="#q{}">{}</a></th>)", i + 1, as_text(name))
                : fmt::format(R"(<tr class="mean"><th>{}</th>)", name);
    for (const FigureCell& cell : cells)
      html += fmt::format(R"(<td class="number">{}</td>)", cell_html(cell));
    html += "</tr>\n";
  }
  return html + "</tbody></table></div></section>\n";
}

std::string tiles_html(const Findings& findings, const QuestionFindings& found) {
  std::string html = R"(<dl class="tiles">)";
  for (const Measure& measure : kMeasures) {
    const Figures &before = found.before.figures, &result = found.result.figures;
    if (!(before.*measure.value) && !(result.*measure.value)) continue;
    html += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", measure.title,
                        cell_html(figure_cell(findings, measure, before, result)));
  }
  if (findings.is_fit())
    html += fmt::format("<div><dt>Temperature</dt><dd>{:.4g}</dd></div>", found.temperature);
  return html + "</dl>\n";
}

std::string plots_html(const Findings& findings, const QuestionFindings& found) {
  std::string html = R"(<div class="plots">)";
  const auto add = [&](std::string_view caption, const std::string& svg) {
    html += fmt::format("<figure><figcaption>{}</figcaption>{}</figure>\n", caption, svg);
  };
  if (findings.is_fit()) add("Reliability before", reliability_plot(found.before));
  add(findings.is_fit() ? "Reliability after" : "Reliability", reliability_plot(found.result));
  add(findings.is_fit() ? "Automation after" : "Automation",
      automation_plot(found.result, findings.target_error));
  return html + "</div>\n";
}

std::string mistakes_html(const Findings& findings, const Question& question, const Assessment& result) {
  if (result.mistakes.empty()) return "<p>No mistakes.</p>";
  const auto label = [&](int option) { return as_text(question.options()[option].label); };
  const std::string_view state = findings.questions.size() <= kUnfoldedQuestions ? " open" : "";
  const std::string_view when = findings.is_fit() ? " after" : "";
  std::string html = fmt::format(
      R"(<details{}><summary>Commonest confusions{}</summary><div class="scroll"><table class="confusions">)"
      R"(<thead><tr><th>Label</th><th>Answer</th><th class="number">Rows</th></tr></thead><tbody>)",
      state, when);
  for (const auto& [gold, answer, rows, gold_rows] : result.confusions) {
    html += fmt::format(R"(<tr><td>{}</td><td>{}</td><td class="number">{} <small>of {}</small></td></tr>)",
                        label(gold), label(answer), rows, gold_rows);
  }
  html += fmt::format(
      "</tbody></table></div></details>\n"
      R"(<details{}><summary>Worst mistakes{}</summary><div class="scroll"><table class="mistakes"><thead><tr>)"
      R"(<th class="number">Row</th><th>Text</th><th>Label</th><th>Answer</th><th class="number">Confidence</th>)"
      "</tr></thead><tbody>",
      state, when);
  for (const auto& [row, gold, guess] : result.mistakes) {
    html += fmt::format(
        R"(<tr><td class="number">{}</td><td>{}</td><td>{}</td><td>{}</td><td class="number">{}</td></tr>)",
        findings.run.rows[row].number, as_text(findings.run.rows[row].text), label(gold), label(guess.option),
        show_probability(guess.confidence));
  }
  return html + "</tbody></table></div></details>\n";
}

std::string question_html(const Findings& findings, std::size_t index) {
  const Question& question = findings.run.questions[index];
  const QuestionFindings& found = findings.questions[index];
  const Assessment& result = found.result;
  std::string facts(name_of(question.type()));
  if (question.type() != QuestionType::noul) facts += fmt::format(" · {} options", question.options().size());
  facts += findings.is_fit()
               ? fmt::format(" · rows fitted: {} · held out: {}", found.fitted_rows, result.rows)
               : fmt::format(" · rows: {}", result.rows);
  std::string html = fmt::format(
      R"(<section id="q{}"><a class="up" href="#summary">Summary ↑</a><h2>{} <small>{}</small></h2>)"
      R"(<p class="soft">{}</p>)",
      index + 1, as_text(question.name()), facts, as_text(question.instructions()));
  if (result.rows == 0) return html + "<p>No row has a label for this question.</p></section>\n";
  if (findings.is_lopsided(found)) {
    html += fmt::format(
        R"(<p class="warning">Always answering “{}” would meet the target error too, so judge this )"
        "question by its F1 and not by the share automated.</p>",
        as_text(question.options()[result.majority].label));
  }
  return html + tiles_html(findings, found) + plots_html(findings, found) +
         mistakes_html(findings, question, result) + "</section>\n";
}

std::string glossary_html(double target_error) {
  return fmt::format(R"(<section><h2>Reading this report</h2><dl class="terms">
<dt>Confidence</dt><dd>The probability of the answer that was given. A row is automated if that reaches the threshold.</dd>
<dt>Majority accuracy</dt><dd>What always giving the commonest label would score. Accuracy means little unless it is
higher.</dd>
<dt>Macro F1</dt><dd>The mean F1 of the options that occur as a label or an answer, so rare ones count as much as common
ones. 1 is best.</dd>
<dt>AUROC</dt><dd>The chance that a true yes gets a higher probability than a true no. 0.5 is guessing.</dd>
<dt>Brier score, log loss</dt><dd>The mean squared error of the probabilities, and the mean negative logarithm of the
label's. 0 is best.</dd>
<dt>Calibration error</dt><dd>The mean gap between confidence and accuracy over ten bins, which are the dots of the
reliability plot. A dot below the diagonal is overconfident. Few rows make the gap look larger.</dd>
<dt>At best</dt><dd>By the threshold that automates the most of these rows with at most {:g}% wrong, the dashed line of the
automation plot. A threshold chosen and measured on the same rows is optimistic.</dd>
<dt>As fitted</dt><dd>By a calibration's threshold, below which an answer needs review. It is a fair test on rows that
the calibration was not fitted to.</dd>
</dl></section>
)",
                     100 * target_error);
}

}  // namespace

std::string findings_html(const Findings& findings) {
  const LabelledRun& run = findings.run;
  std::string html =
      fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Ratoon {0}</title><style>{1}</style></head><body>
<header><h1>Ratoon {0}</h1><dl class="terms"><dt>Model</dt><dd>{2}</dd><dt>Workflow</dt><dd>{3}</dd>
<dt>File</dt><dd>{4}</dd><dt>Probabilities</dt><dd>{5}</dd></dl></header><main>
)",
                  findings.is_fit() ? "calibration" : "evaluation", kReportStyle, as_text(run.model),
                  as_text(run.workflow), as_text(run.file), as_text(run.probability_status));
  html += summary_html(findings);
  for (std::size_t i = 0; i < run.questions.size(); ++i) html += question_html(findings, i);
  return html + glossary_html(findings.target_error) + "</main></body></html>\n";
}

}  // namespace ratoon
