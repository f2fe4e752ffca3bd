// Workflows, requests and answers as a program builds them. Their files are tested through the command line.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "decide/query.h"
#include "ratoon/decision.h"
#include "ratoon/workflow.h"
#include "support/errors.h"

namespace ratoon {
namespace {

using test::throws;

Question colour() { return Question::choice("colour", "Which?", {{"red", "Warm"}, {"blue", "Cold"}}); }
Question how_big() { return Question::score("size", "How big?", {"Small", "Middling", "Large"}); }
Question is_round() { return Question::noul("round", "Is it round?"); }

auto making(const std::vector<Question>& questions) {
  return [questions] { return Workflow(questions, "mine"); };
}

TEST(Workflow, KeepsTheOrderOfQuestionsAndOptions) {
  const Workflow workflow = Workflow::parse(R"({"note": 1, "context": "A ball", "questions": {
      "z": {"type": "choice", "criteria": {"2": "Two", "1": "One"}}, "a": {"type": "noul"}}})");
  ASSERT_EQ(workflow.questions().size(), 2);
  EXPECT_EQ(workflow.questions()[0].name(), "z");
  EXPECT_EQ(workflow.questions()[0].options()[0].label, "2");
  EXPECT_EQ(workflow.questions()[1].type(), QuestionType::noul);
  EXPECT_EQ(workflow.context(), "A ball");
}

TEST(Workflow, RefusesWhatNoFileCouldHold) {
  EXPECT_THAT(making({colour(), colour()}), throws("mine: questions.colour: two questions have this name"));
  EXPECT_THAT(making({Question::choice("q", "?", {{"a", "One"}, {"a", "Two"}})}),
              throws("questions.q.criteria.a: two options have this label"));
  EXPECT_THAT(making({Question::noul("q", "caf\xE9")}), throws("questions.q.instructions", "UTF-8"));
  EXPECT_THAT(making({Question::noul("caf\xE9", "?")}), throws("questions.", "UTF-8"));
  EXPECT_THAT(making({Question::score("q", "?", {"Low", "\xFF"})}), throws("criteria[1]", "UTF-8"));
}

TEST(Workflow, CutsALongValueBetweenCharacters) {
  std::string type;
  for (int i = 0; i < 100; ++i) type += "é";
  const std::string json = R"({"questions": {"q": {"type": ")" + type + R"("}}})";
  EXPECT_THAT([&] { Workflow::parse(json); }, throws("got \"" + type.substr(0, 58) + "..."));
}

TEST(DecideRequest, TakesNullForAbsent) {
  const DecideRequest request =
      DecideRequest::parse(R"({"context": "A", "messages": null, "prompt": null, "prompts": null})");
  EXPECT_EQ(request.context, "A");
  EXPECT_TRUE(request.messages.empty() && !request.prompt && request.prompts.empty());
}

TEST(Query, FoldsMessagesIntoTheContextAsJson) {
  const DecideRequest request{.messages = {{"user", "Größe?\n\"Big\""}, {"tool", ""}}};
  EXPECT_EQ(make_query(Workflow({is_round()}), request).context,
            R"({"context": "", "messages": [{"role": "user", "content": "Größe?\n\"Big\""}, )"
            R"({"role": "tool", "content": ""}]})");
}

TEST(Query, ReplacesNothingButTheNamedInstructions) {
  const Workflow workflow({colour(), how_big(), is_round(), Question::noul("kept", "Is it?")});
  const Query query = make_query(
      workflow, {.context = "A ball", .prompts = {{"colour", "0"}, {"size", "1"}, {"round", "2"}}});
  for (std::size_t i = 0; i < 4; ++i) {
    const Question& before = workflow.questions()[i];
    const Question& after = query.questions.at(i);
    EXPECT_EQ(after.instructions(), i < 3 ? std::to_string(i) : "Is it?");
    EXPECT_EQ(after.name(), before.name());
    EXPECT_EQ(after.type(), before.type());
    EXPECT_EQ(after.options().back().label, before.options().back().label);
    EXPECT_EQ(after.options().back().description, before.options().back().description);
  }
}

TEST(Query, RefusesTextThatIsNotUtf8) {
  const auto asking = [](const DecideRequest& request) {
    return [request] { make_query(Workflow({is_round()}), request); };
  };
  EXPECT_THAT(asking({.context = "\xFF"}), throws("request: context", "UTF-8"));
  EXPECT_THAT(asking({.context = "\xFF", .messages = {{"user", "Hi"}}}), throws("request: context", "UTF-8"));
  EXPECT_THAT(asking({.messages = {{"user", "\xFF"}}}), throws("messages[0].content", "UTF-8"));
  EXPECT_THAT(asking({.context = "A", .prompt = "\xFF"}), throws("request: prompt", "UTF-8"));
}

TEST(Answer, SelectsTheFirstOfEqualOptions) {
  EXPECT_EQ((Answer{how_big(), {0.2, 0.4, 0.4}}.selected()), 1);
  EXPECT_EQ((Answer{colour(), {0.5, 0.5}}.choice()), "red");
}

TEST(Decision, NamesWhatItLacks) {
  const Decision decision{.answers = {{colour(), {0.25, 0.75}}}};
  EXPECT_EQ(decision.answer("colour").probability("blue"), 0.75);
  EXPECT_THAT([&] { decision.answer("size"); }, throws(R"(no question "size")"));
  EXPECT_THAT([&] { decision.answer("colour").noul(); }, throws(R"("colour" is a choice, not a noul)"));
  EXPECT_THAT([&] { decision.answer("colour").score(); }, throws(R"("colour" is a choice, not a score)"));
  EXPECT_THAT([&] { decision.answer("colour").probability("yes"); }, throws(R"(has no option "yes")"));
}

TEST(Decision, PrintsEachTypeOfAnswer) {
  const Decision decision{
      "a/b",
      {{colour(), {0.25, 0.75}}, {is_round(), {0.875, 0.125}, 0.5}, {how_big(), {0.25, 0.25, 0.5}}},
      "raw",
      R"({"mode": "parallel"})"};
  EXPECT_EQ(
      decision.to_json(-1),
      R"({"model":"a/b","answers":{)"
      R"("colour":{"type":"choice","probabilities":{"red":0.25,"blue":0.75},)"
      R"("choice":"blue","selected_probability":0.75},)"
      R"("round":{"type":"noul","probabilities":{"no":0.875,"yes":0.125},"noul":0.125,"label_mass":0.5},)"
      R"("size":{"type":"score","probabilities":{"0":0.25,"1":0.25,"2":0.5},"score":1.25,)"
      R"("legend":{"0":"Small","1":"Middling","2":"Large"}}},)"
      R"("probability_status":"raw","metadata":{"mode":"parallel"}})");
}

}  // namespace
}  // namespace ratoon
