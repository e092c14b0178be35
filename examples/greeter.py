"""An operator that keeps a ConfigMap for each Greeting.

python greeter.py manifests | kubectl apply -f -
python greeter.py
"""

from controller import Context, Controller, Manager, Model, ObjectMeta, Resource
from controller.k8s.core.v1 import ConfigMap


class GreetingSpec(Model):  # pydantic; snake_case here, camelCase on the wire
    message: str


class GreetingStatus(Model):
    config_map: str | None = None


class Greeting(Resource, api_version="example.com/v1"):
    spec: GreetingSpec
    status: GreetingStatus | None = None


async def reconcile(greeting: Greeting, ctx: Context) -> None:
    if greeting.metadata.deletion_timestamp:  # or we would put back what is being collected
        return
    name = f"{greeting.metadata.name}-text"
    child = ConfigMap(metadata=ObjectMeta(name=name), data={"text": greeting.spec.message})
    await ctx.client.apply(child, owner=greeting)
    await ctx.client.apply_status(greeting, GreetingStatus(config_map=name))


manager = Manager("greeter")
manager.add(Controller(Greeting, reconcile, owns=[ConfigMap]))

if __name__ == "__main__":
    manager.main(crds=[Greeting])
