"""One conversation in each chat dialect, through the official clients, which validate what they receive."""

import functools
import json
from dataclasses import dataclass, field

import anthropic
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

STRICT = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}


# Making a client takes longer than most requests.
@functools.cache
def openai_client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", **STRICT)


@functools.cache
def anthropic_client(server):
    return anthropic.Anthropic(base_url=server.url, **STRICT)


@dataclass
class Answer:
    reasoning: str
    content: str
    calls: list  # of names and arguments
    finish: str  # in the words of chat completions
    prompt_tokens: int
    output_tokens: int
    cached_tokens: int = field(compare=False)
    call_ids: list = field(compare=False)


class Conversation:
    """Sends back each reply as the client received it. Tools and choices are as in chat completions."""

    def __init__(self, server, messages, *, stream=False, tools=(), thinking=False):
        self.server, self.history, self.stream = server, list(messages), stream
        self.tools, self.thinking = [tool["function"] for tool in tools], thinking

    def ask(self, *, max_tokens=200, stop=(), choice="auto", parallel=True, schema=None, **extra):
        """`choice` is auto, none, required or a tool's name."""
        return self.send(max_tokens, list(stop), choice, parallel, schema, {"temperature": 0} | extra)


class Chat(Conversation):
    def send(self, max_tokens, stop, choice, parallel, schema, extra):
        named = {"type": "function", "function": {"name": choice}}
        request = {
            "model": "any",
            "messages": self.history,
            "max_completion_tokens": max_tokens,
            "stop": stop,
            "tools": [{"type": "function", "function": tool} for tool in self.tools],
            "tool_choice": choice if choice in {"auto", "none", "required"} else named,
            "parallel_tool_calls": parallel,
            "reasoning_effort": "medium" if self.thinking else "none",
            "extra_body": extra,
        }
        if schema:
            request["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "it", "schema": schema},
            }
        create = openai_client(self.server).chat.completions.create
        if self.stream:
            state = ChatCompletionStreamState()
            for chunk in create(**request, stream=True, stream_options={"include_usage": True}):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = create(**request)
        message, usage = reply.choices[0].message, reply.usage
        self.history.append(message.to_dict())
        calls = message.tool_calls or []
        return Answer(
            getattr(message, "reasoning_content", ""),
            message.content or "",
            [(call.function.name, json.loads(call.function.arguments)) for call in calls],
            reply.choices[0].finish_reason,
            usage.prompt_tokens,
            usage.completion_tokens,
            usage.prompt_tokens_details.cached_tokens,
            [call.id for call in calls],
        )

    def give(self, results):
        self.history += [
            {"role": "tool", "tool_call_id": call, "content": result} for call, result in results
        ]


class Responses(Conversation):
    def send(self, max_tokens, stop, choice, parallel, schema, extra):
        request = {
            "model": "any",
            "input": self.history,
            "max_output_tokens": max_tokens,
            "tools": [{"type": "function", **tool} for tool in self.tools],
            "tool_choice": choice
            if choice in {"auto", "none", "required"}
            else {"type": "function", "name": choice},
            "parallel_tool_calls": parallel,
            "reasoning": {"effort": "medium" if self.thinking else "none"},
            "extra_body": extra | {"stop": stop},
        }
        if schema:
            request["text"] = {"format": {"type": "json_schema", "name": "it", "schema": schema}}
        responses = openai_client(self.server).responses
        if self.stream:
            with responses.stream(**request) as stream:
                events = list(stream)
            reply = events[-1].response
            assert [event.sequence_number for event in events] == list(range(len(events)))
            assert (
                "".join(e.delta for e in events if e.type == "response.output_text.delta")
                == reply.output_text
            )
            done = [event.item.id for event in events if event.type == "response.output_item.done"]
            assert done == [item.id for item in reply.output]
        else:
            reply = responses.create(**request)
        self.history += reply.output
        calls = [item for item in reply.output if item.type == "function_call"]
        return Answer(
            "".join(item.content[0].text for item in reply.output if item.type == "reasoning"),
            reply.output_text,
            [(call.name, json.loads(call.arguments)) for call in calls],
            {"incomplete": "length", "completed": "tool_calls" if calls else "stop"}[reply.status],
            reply.usage.input_tokens,
            reply.usage.output_tokens,
            reply.usage.input_tokens_details.cached_tokens,
            [call.call_id for call in calls],
        )

    def give(self, results):
        self.history += [
            {"type": "function_call_output", "call_id": call, "output": it} for call, it in results
        ]


class Messages(Conversation):
    def send(self, max_tokens, stop, choice, parallel, schema, extra):
        choices = {"auto": {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}
        request = {
            "model": "any",
            "messages": self.history,
            "max_tokens": max_tokens,
            "stop_sequences": stop,
            "tools": [
                {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
                for tool in self.tools
            ],
            "tool_choice": choices.get(choice, {"type": "tool", "name": choice})
            | {"disable_parallel_tool_use": not parallel},
            "thinking": {"type": "adaptive" if self.thinking else "disabled"},
            "extra_body": extra,
            "timeout": 600,  # without one, the client refuses a large max_tokens
        }
        if schema:
            request["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        messages = anthropic_client(self.server).messages
        if self.stream:
            with messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = messages.create(**request)
        self.history.append({"role": "assistant", "content": reply.content})
        assert all(block.signature for block in reply.content if block.type == "thinking")
        assert reply.stop_sequence in (stop if reply.stop_reason == "stop_sequence" else [None])
        calls = [block for block in reply.content if block.type == "tool_use"]
        finishes = {
            "end_turn": "stop",
            "stop_sequence": "stop",
            "tool_use": "tool_calls",
            "max_tokens": "length",
        }
        return Answer(
            "".join(block.thinking for block in reply.content if block.type == "thinking"),
            "".join(block.text for block in reply.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            finishes[reply.stop_reason],
            reply.usage.input_tokens
            + reply.usage.cache_read_input_tokens
            + reply.usage.cache_creation_input_tokens,
            reply.usage.output_tokens,
            reply.usage.cache_read_input_tokens,
            [call.id for call in calls],
        )

    def give(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": call, "content": result} for call, result in results]
        self.history.append({"role": "user", "content": blocks})
