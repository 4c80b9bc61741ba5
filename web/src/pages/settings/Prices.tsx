import { useQuery } from "@tanstack/react-query";
import { getAll, post, send, toJson } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card, Facts } from "../../parts/Card";
import { Opener } from "../../parts/Dialog";
import { Field, type Fields, Form } from "../../parts/Form";
import { Loaded } from "../../parts/Loaded";
import { type Column, Table } from "../../parts/Table";
import { books } from "../../text/books";
import type { Text } from "../../text/language";
import { t, word } from "../../text/language";
import { decimalMoney } from "../../text/money";
import { UNKNOWN } from "../../text/numbers";
import { when } from "../../text/time";
import { unitName } from "../../text/unitNames";
import { DECIMAL, PriceForm } from "./PriceForm";
import { Reprice } from "./Repricing";
import { UpdateCatalogue } from "./UpdateCatalogue";

type Price = Schema["PriceItem"];

export function Prices() {
  const query = useQuery({ queryKey: ["prices"], queryFn: () => getAll("/v1/prices", {}) });
  const states = statesOf(query.data ?? []);
  const rate = (
    name: "input" | "output" | "cache_read" | "cache_write",
    minor = false,
  ): Column<Price> => ({
    title: word(name),
    value: (price) => price[name],
    cell: (price) => (price[name] == null ? UNKNOWN : decimalMoney(price[name])),
    numeric: true,
    minor,
  });
  const terms = (price: Price) =>
    [
      price.provider,
      price.tier,
      price.org_id && t("Only for the org {org}", { org: price.org_id }),
      price.same_as && t("As {model}", { model: price.same_as }),
      ...Object.entries(price.units ?? {}).map(
        ([unit, rate]) => `${unitName(unit)} ${decimalMoney(rate)}`,
      ),
      price.multiplier && `× ${price.multiplier}`,
      price.long_context?.length && t("Long context"),
    ]
      .filter(Boolean)
      .join(" · ");
  return (
    <>
      <Card
        title={t("Your prices")}
        note={t(
          "For a million tokens, in every org. A new price changes nothing that is already booked.",
        )}
        actions={
          <>
            <Reprice />
            <Opener label={t("Add a price")} kind="primary">
              {(close) => <PriceForm submit={t("Save")} action={addPrice} done={close} />}
            </Opener>
          </>
        }
      >
        <Loaded query={query}>
          {(items) => (
            <Table<Price>
              csv="prices"
              label={t("Your prices")}
              rows={items}
              empty={t("There are none, so the catalogue prices every call.")}
              columns={[
                { title: t("Model"), value: (price) => price.model },
                {
                  title: t("In force from"),
                  value: (price) => price.effective_from,
                  cell: (price) => when(price.effective_from, "date"),
                  minor: true,
                },
                { title: t("State"), value: (price) => t(states.get(price) ?? "Superseded") },
                { title: t("Terms"), value: terms, minor: true },
                rate("input"),
                rate("cache_read", true),
                rate("cache_write", true),
                rate("output"),
              ]}
            />
          )}
        </Loaded>
      </Card>
      <Catalogue />
    </>
  );
}

/** Of the prices for one model, provider and tier, the latest that has begun is in force. */
function statesOf(prices: Price[]) {
  const [states, startOf] = [
    new Map<Price, Text>(),
    (price: Price) => Date.parse(String(price.effective_from)),
  ];
  for (const alike of Map.groupBy(prices, (price) =>
    toJson([price.model, price.provider, price.tier, price.org_id]),
  ).values()) {
    const inOrder = alike.toSorted((a, b) => startOf(a) - startOf(b) || a.id - b.id);
    for (const price of inOrder)
      states.set(price, startOf(price) > Date.now() ? "Still to come" : "Superseded");
    const latest = inOrder.findLast((price) => startOf(price) <= Date.now());
    if (latest) states.set(latest, "In force");
  }
  return states;
}

async function addPrice(price: Schema["Price"]) {
  const { added } = await post("/v1/prices", { prices: [price] });
  if (!added) return t("This price was there already.");
  const all = await getAll("/v1/prices", { model: price.model });
  const [states, own] = [statesOf(all), all.at(-1) as Price];
  if (states.get(own) === "Superseded")
    return t("Saved, but a price with a later date is in force, so new calls keep that one.");
  const isNarrower = (other: Price) =>
    Number(!!other.provider) + Number(!!other.tier) > Number(!!own.provider) + Number(!!own.tier);
  if (all.some((other) => isNarrower(other) && states.get(other) === "In force"))
    return t("Saved. Where a price for one provider or tier applies, that one still wins.");
  return t("Saved. Calls that are already booked keep their amounts.");
}

function Catalogue() {
  const query = useGet("/v1/prices/catalogue", {});
  const dollarIn =
    books.currency !== "USD" && t("One US dollar in {currency}", { currency: books.currency });
  const providers = Object.entries(query.data?.providers ?? {});
  function save(field: Fields) {
    const given = [
      ...providers.map(([id]) => [id, field(`of ${id}`)]),
      [field("provider").trim(), field("its")],
    ];
    return send("PUT", "/v1/prices/catalogue", {
      multiplier: field("multiplier"),
      exchange_rate: field("rate") || null,
      providers: Object.fromEntries(
        given
          .filter(([, multiplier]) => multiplier)
          .map(([id, multiplier]) => [id, { multiplier }]),
      ),
    });
  }
  const labelOf = (provider: string) => t("Multiplier for {provider}", { provider });
  return (
    <Card
      title={t("The catalogue")}
      note={t("Providers' list prices, for models with no price of yours.")}
      actions={
        query.data && (
          <>
            <UpdateCatalogue />
            <Opener label={t("Edit")} title={t("The catalogue")}>
              {(close) => (
                <Form submit={t("Save")} action={save} done={close}>
                  <Field
                    {...DECIMAL}
                    label={t("Multiplier")}
                    name="multiplier"
                    required
                    defaultValue={query.data.multiplier}
                  />
                  {dollarIn && (
                    <Field
                      {...DECIMAL}
                      label={dollarIn}
                      name="rate"
                      defaultValue={query.data.exchange_rate ?? ""}
                    />
                  )}
                  {providers.map(([id, terms]) => (
                    <Field
                      {...DECIMAL}
                      key={id}
                      label={labelOf(id)}
                      name={`of ${id}`}
                      defaultValue={terms.multiplier}
                    />
                  ))}
                  <div className="pair">
                    <Field
                      label={t("A provider with a discount")}
                      name="provider"
                      placeholder="anthropic"
                    />
                    <Field
                      {...DECIMAL}
                      label={t("What remains of its prices")}
                      name="its"
                      placeholder="0.85"
                    />
                  </div>
                </Form>
              )}
            </Opener>
          </>
        )
      }
    >
      <Loaded query={query}>
        {({ multiplier, exchange_rate }) => (
          <Facts
            facts={[
              [t("Multiplier"), multiplier],
              ...providers.map(([id, terms]): [string, string] => [labelOf(id), terms.multiplier]),
              ...(dollarIn
                ? [
                    [dollarIn, exchange_rate ?? t("Not set, so the catalogue is not used")] as [
                      string,
                      string,
                    ],
                  ]
                : []),
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
