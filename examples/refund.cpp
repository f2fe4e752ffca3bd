// The questions of refund.json, asked from C++: refund_example MODEL "I was charged twice."

#include <iostream>

#include "ratoon/decide.h"

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: refund_example MODEL CONTEXT\n";
    return 2;
  }
  using ratoon::Question;
  const ratoon::Workflow workflow({
      Question::choice("team", "Which team should handle this message?",
                       {{"shipping", "Deliveries and lost parcels"},
                        {"billing", "Payments, charges and invoices"},
                        {"technical", "Errors and crashes in the app"},
                        {"other", "Anything else"}}),
      Question::noul("refund", "The customer should get a refund."),
      Question::score("urgency", "How soon does the customer need a reply?",
                      {"Within a week", "Within a day", "Within an hour"}),
  });

  auto engine = ratoon::DecisionEngine::from_pretrained(argv[1]);
  const ratoon::Decision decision = engine.decide(workflow, {.context = argv[2]});
  std::cout << "team " << decision.answer("team").choice() << '\n'
            << "refund " << decision.answer("refund").noul() << '\n'
            << "urgency " << decision.answer("urgency").score() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
