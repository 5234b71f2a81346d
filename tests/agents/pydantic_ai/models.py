"""pydantic-ai's model and agents for the tests' model server, which the environment names."""

import os

import openai
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def model(name="tiny"):
    # The process that only submits runs has no server, and makes no request.
    url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    key = os.environ.get("OPENAI_API_KEY", "none")
    sdk = openai.AsyncOpenAI(base_url=url, api_key=key, max_retries=0)
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=sdk))


tiny = model()


def agent(name, **options):
    return Agent(tiny, instructions=name, name=name, **options)
