"""Whether a model finished its reply, going by the reason that the server gave for its end."""

from flowq.agents.errors import InvalidReply, ModelRefused, ModelUnavailable, quote
from flowq.agents.messages import ChatResponse

STREAM_ENDED_EARLY = "The server ended the stream before the reply was finished."

# Servers add their own words to OpenAI's. One that is not listed here counts as a failure.
_CALLED_TOOLS = {"tool_calls", "tool_call", "tool_use", "function_call"}
_WHOLE = _CALLED_TOOLS | {
    *("stop", "stopped", "stop_sequence", "stop_word", "end", "end_turn", "eos", "eos_token"),
    *("complete", "completed", "done", "finish", "finished", "normal"),
}
_OUT_OF_TOKENS = {"length", "max_tokens", "max_output_tokens", "model_length"}
_DECLINED = {
    *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive"),
    *("safety", "recitation", "blocklist", "prohibited_content"),
}


def is_whole(finish_reason: str | None) -> bool:
    return finish_reason is not None and finish_reason.lower() in _WHOLE


def is_out_of_tokens(finish_reason: str | None) -> bool:
    return finish_reason is not None and finish_reason.lower() in _OUT_OF_TOKENS


def check_finished(reply: ChatResponse) -> None:
    """Refuse a reply that must not be acted on. Text that only ran out of tokens is an answer."""
    reason = (reply.finish_reason or "").lower()
    has_text, calls = bool(reply.text.strip()), reply.message.tool_calls
    if reason in _DECLINED:
        words = f": {quote(reply.text)}" if reason == "refusal" and has_text else "."
        raise ModelRefused(f"The model or its provider declined to answer ({reason}){words}")
    if reason in _OUT_OF_TOKENS:
        if calls or not has_text:
            doing = "while it called a tool" if calls else "before it had any text"
            raise InvalidReply(f"The model's reply was cut short {doing}: raise max_tokens.")
    elif reason and reason not in _WHOLE:
        raise ModelUnavailable(
            f"The server ended the reply with the reason {reason!r:.80}, so it is not whole."
        )
    elif not (has_text or calls) and (not reason or reason in _CALLED_TOOLS):
        raise ModelUnavailable("The server's reply has neither text nor a tool call.")
