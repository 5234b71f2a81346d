"""Blocking calls that give the same result whether they stream or not."""

import asyncio

from flowq.agents import ChatResponse

API_KEY = "sk-test-4f9a1c7e52b8d306"


def ask(client, stream=False, prompt="Hi", **options):
    async def read():
        updates = client.get_streaming_response(prompt, options=options)
        return ChatResponse.from_updates([update async for update in updates])

    return asyncio.run(read() if stream else client.get_response(prompt, options=options))


def run(agent, stream=False, prompt="Hi", **options):
    turn = agent.run(prompt, stream=stream, **options)
    return asyncio.run(turn.get_final_response() if stream else turn)


def model_env(url):
    """Variables that point a process's `OpenAIChatClient()` at a server."""
    return {"OPENAI_MODEL": "tiny", "OPENAI_BASE_URL": url, "OPENAI_API_KEY": API_KEY}


def tree(spans):
    """The name of each collected GenAI span and its parent's, in order of start."""
    names = {span.id: span.name for span in spans}
    return [(s.name, names[s.parent]) for s in spans if "gen_ai.operation.name" in s.attributes]


def get_weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Snow in {city}"


WEATHER_CALL = ("get_weather", '{"city": "Suzhou"}')
