// One device's pager. It hears of each call and each request, keeps the journal, and carries the plan out.
//
// Until there is a plan, or where the plan is wrong, a call's operands are fetched when it begins, and
// something idle leaves for them. The device then waits for the bus, but it never runs a product on host
// pages.
#pragma once

#include "room.h"
#include "visit.h"

namespace repage::paging {

// python/repage/_spill/figures.py reads this as an array.
struct Figures {
  int64_t starts = 0;
  int64_t is_paging = 0;
  int64_t plans = 0;
  Traffic total;
  Traffic step;  // the latest whole one in which anything moved, to which the next two belong too
  Paged paged;
  Stays stays{};
};

class Pager {
 public:
  // kWanted follows a spill. The next call makes it kStarting: calls are then followed, but nothing moves
  // until the device has finished the work that nobody saw, and the survey is in.
  enum class State : uint8_t { kOff, kWanted, kStarting, kOn };

  explicit Pager(adapter::Device& device) : device(device) {}

  adapter::Device& device;
  std::atomic<State> state{State::kOff};
  std::atomic<bool> wants_survey{false};
  std::atomic<bool> wants_to_stop{false};

  Held hold() { return {mutex_, device}; }
  bool is_following() const { return coach_.has_value(); }

  // ---- Starting and stopping ----

  void start(Held&) {
    // Each start takes a second or two, so a job that keeps coming back has to fit for longer each time.
    coach_.emplace(kFirstPatience << std::min<int64_t>(2 * figures_.starts++, 16));
    adapter::check(repage_fw_set_paging(device.core, 1));
    room_.set_budget(room_.measure());
    travellers_.clear();
    next_look_ = step_began_ = 0;
  }

  void note_survey(Held& held, std::span<const Finding> findings, std::span<const uintptr_t> addresses) {
    if (is_following()) roster_.note_survey(held, findings, addresses);
  }

  // Brings home what there is room for. It gives up, and returns false, while another thread is in a call.
  bool stop(Held& held) {
    wants_to_stop = wants_to_stop && is_following();
    if (!is_following()) return true;
    const std::vector<TrackedPtr> all = mover_.all();
    if (std::ranges::any_of(all, [](const TrackedPtr& it) { return it->users != 0; })) return false;
    room_.forget_the_leaving();
    room_.set_budget(room_.measure());
    for (const TrackedPtr& it : all) {
      if (it->on_host && may_move(held, it->stream)) bring(held, *it, Room::Urge::kAhead);
    }
    for (const TrackedPtr& it : all) roster_.release(held, it);
    adapter::check(repage_fw_set_paging(device.core, 0));
    coach_.reset();
    wants_to_stop = false;
    return true;
  }

  void settle(Held& held) {
    for (const TrackedPtr& it : mover_.all()) {
      mover_.finish_copy(*it);
      if (it->on_host) mover_.discard_twin(held, *it);  // the graph may write to the block that it sees
    }
  }

  // For repage.offload() and repage.reload(), which move it themselves.
  void leave_alone(Held& held, const WeakStorage& storage, bool for_good) {
    if (const TrackedPtr tracked = mover_.find(data_of(*storage._unsafe_get_target()).get()))
      roster_.release(held, tracked);
    roster_.remember(storage, for_good ? Stay::kOnRequest : Stay::kNone);
  }

  Figures figures(Held&) const {
    Figures figures = figures_;
    figures.total = mover_.traffic;
    figures.is_paging = is_following() ? 1 : 0;
    return figures;
  }

  // ---- Requests ----

  void* allocate(Held& held, const repage_request& request, adapter::Purpose purpose) {
    if (!may_move(held, static_cast<cudaStream_t>(request.stream)) || adapter::requests->spill_ban.active())
      return nullptr;
    demand_ = std::max(demand_, demand() + static_cast<int64_t>(request.size));
    void* block = room_.take(held, request, nullptr, Room::Urge::kNeeded);
    if (block == nullptr)
      block = room_.take_from_headroom(request, purpose == adapter::Purpose::kBlasWorkspace);
    if (block != nullptr || (request.flags & REPAGE_NO_SPILL) != 0) return block;
    block = room_.take_on_host(held, request, nullptr);
    if (block != nullptr) mover_.traffic.unforeseen += static_cast<int64_t>(request.size);
    return block;
  }

  // For a request that no operator makes. A storage's resize_() goes on to read the old block, unseen.
  void catch_up(Held& held, cudaStream_t stream) { mover_.catch_up(held, stream); }

  bool make_room(Held& held, int64_t bytes) {
    return may_move(held, current_stream().handle) && room_.make(held, bytes);
  }

  void on_free(Held& held, void* pointer) {
    if (const TrackedPtr tracked = mover_.find(pointer)) {
      if (tracked->born >= step_began_) roster_.count_stays(held, *tracked, stays_of_the_dead_);
      mover_.remove(held, tracked);
    }
  }

  void on_record_stream(Held& held, void* pointer, cudaStream_t stream) {
    const TrackedPtr tracked = mover_.find(pointer);
    if (tracked && stream != tracked->stream) mover_.admit(held, *tracked, stream);
  }

  // ---- Calls ----

  // Null if the storage is not tracked. The result is good until the visit's next operand.
  Hold* hold_operand(Held& held, Visit& visit, const c10::Storage& storage, uint32_t slot) {
    c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
    const bool is_new = std::ranges::find(visit.allocated, data_of(impl).get()) != visit.allocated.end();
    TrackedPtr tracked =
        roster_.track(held, storage, is_new ? std::optional(coach_->now() + 1) : std::nullopt);
    if (!tracked) return nullptr;
    if (tracked->visit == visit.number) return &visit.holds[tracked->place_in_visit];
    if (tracked->users == 0 && tracked->stay == Stay::kNone) {
      if (has_tripwire(impl)) {
        remove_tripwire(impl);
      } else {
        mover_.note_tripped(held, *tracked);
      }
    }
    ++tracked->users;
    tracked->visit = visit.number;
    tracked->place_in_visit = visit.holds.size();
    visit.holds.push_back({this, tracked, slot});
    visit.holds.back().is_librarys =
        is_new && visit.library_depth != 0 && visit.calls.size() > visit.library_depth;
    const adapter::Stream stream = current_stream();
    if (is_capturing(stream.handle)) {
      mover_.admit(held, *tracked, stream.handle);
    } else if (stream.handle != tracked->stream || tracked->borrower) {
      meet_other_stream(held, *tracked, stream);
    }
    return &visit.holds.back();
  }

  // Finds the call in the plan. Its inputs are held, but not yet fetched.
  void begin(Held& held, Visit& visit) {
    std::optional<int64_t> moved =
        coach_->route() != nullptr ? coach_->route()->follow(visit.signature) : std::nullopt;
    const bool may_act = state == State::kOn && may_move(held, current_stream().handle);
    const bool is_new = may_act && coach_->review_is_due() && review(held);
    if (is_new) moved = coach_->route()->follow(visit.signature);
    visit.is_in_plan = moved.has_value();
    if (may_act && (is_new || (moved && (*moved < 0 || *moved > kJump)))) give_errands_afresh(held);
  }

  // Gets a held operand ready for a call. It is fetched only for the first, since that may take its address.
  void prepare(Held& held, Hold& hold, const Operator& op, bool is_first, bool is_written) {
    Tracked& tracked = *hold.tracked;
    if (tracked.is_dead) return;
    if (op.kind == Operator::Kind::kSharing) mover_.pin(held, tracked, Stay::kCollective);
    hold.feeds_a_product |= op.kind == Operator::Kind::kProduct || op.kind == Operator::Kind::kForeign;
    if (is_first && tracked.on_host && !hold.is_table)
      adapter::or_say("paging", [&] { fetch_for_call(held, hold, op); });
    if (is_written) mover_.discard_twin(held, tracked);
  }

  // Starts the copies that the plan asks for by now, in the order of their need.
  void fetch_ahead(Held& held) {
    const Route* route = coach_->route();
    if (route == nullptr || route->clock() < next_fetch_ || !may_move(held, current_stream().handle)) return;
    std::vector<TrackedPtr> due;
    next_fetch_ = Errand::kNever;
    std::erase_if(travellers_, [&](const TrackedPtr& it) {
      if (!it->errand || it->is_dead || it->errand->need < route->clock()) return true;
      if (it->errand->fetch > route->clock())
        return next_fetch_ = std::min(next_fetch_, it->errand->fetch), false;
      if (it->on_host && it->twin == nullptr) due.push_back(it);
      return !it->on_host || it->twin != nullptr;
    });
    std::ranges::sort(due, {}, [](const TrackedPtr& it) { return std::pair(it->errand->need, it->id); });
    for (const TrackedPtr& it : due) {
      if (it->twin != nullptr || !it->is_idle() || mover_.clear_to_move(held, *it) == nullptr) continue;
      void* block = room_.take(held, Room::request_like(*it), it->address, Room::Urge::kAhead);
      if (block == nullptr) return void(next_fetch_ = route->clock() + 1);
      mover_.fetch(held, *it, block);
    }
  }

  // Lets go of the visit's operands on this device. Nothing may throw before all are let go.
  void end(Held& held, Visit& visit) {
    const auto mine = [this](const Hold& hold) { return hold.pager == this && !hold.tracked->is_dead; };
    for (Hold& hold : visit.holds) {
      if (mine(hold)) adapter::or_say("paging", [&] { let_go(held, visit, hold); });
    }
    if (visit.pager != this || !is_following()) return;
    const bool may_act = coach_->route() != nullptr && may_move(held, current_stream().handle);
    const double seconds =
        std::max({visit.arithmetic, static_cast<double>(visit.bytes) / Speeds::kMemory, Speeds::kLeastCall});
    Record record{visit.signature, {seconds, std::max(std::exchange(demand_, 0), demand())}, {}};
    for (const Hold& hold : visit.holds) {
      if (!mine(hold) || hold.is_table) continue;
      Tracked& tracked = *hold.tracked;
      record.operands.push_back({tracked.id, tracked.bytes, hold.slot, hold.is_written, hold.feeds_a_product,
                                 tracked.is_free_to_move()});
      if (!may_act || !tracked.is_idle()) continue;
      std::optional<Errand> errand = coach_->route()->errand_of(tracked.id);
      if (!errand && visit.is_in_plan) errand = coach_->route()->errand_in(hold.slot);
      give(hold.tracked, errand);
    }
    const int64_t most = record.call.demand;
    coach_->add(std::move(record));
    if (may_act) room_.save_ahead(held, coach_->bytes_to_send(most));
  }

 private:
  static constexpr size_t kFirstPatience = 4;  // steps
  static constexpr size_t kCallsOnAStream = 16;
  static constexpr int64_t kJump = 16;  // calls

  adapter::Stream current_stream() {
    return device.streams.of(c10::cuda::getCurrentCUDAStream(device.index));
  }
  int64_t demand() const { return room_.on_card() + mover_.bytes_away(); }

  bool may_move(Held& held, cudaStream_t stream) const {
    return state == State::kOn && held.newest_graph() >= 0 && !Visit::any_has_hidden_operands() &&
           !is_capturing(stream);
  }

  // A storage that streams pass back and forth within a few calls stays where it is.
  void meet_other_stream(Held& held, Tracked& tracked, adapter::Stream stream) {
    const size_t since = std::max(tracked.born, tracked.stream_since);
    const bool has_settled = since == 0 || coach_->now() >= since + kCallsOnAStream;
    if (!has_settled || tracked.stay != Stay::kNone || tracked.users != 1 || stream.flags != 0 ||
        !may_move(held, stream.handle) || is_capturing(tracked.stream))
      return mover_.admit(held, tracked, stream.handle);
    mover_.hand_over(held, tracked, stream.handle);
    tracked.stream_since = coach_->now() + 1;
  }

  bool bring(Held& held, Tracked& tracked, Room::Urge urge) {
    c10::StorageImpl* storage = mover_.clear_to_move(held, tracked);
    if (storage == nullptr) return false;
    if (tracked.twin == nullptr) {
      void* block = room_.take(held, Room::request_like(tracked), tracked.address, urge);
      if (block == nullptr) return false;
      mover_.fetch(held, tracked, block);
    }
    mover_.land(held, tracked, *storage);
    return true;
  }

  bool lend(Held& held, Tracked& tracked) {
    c10::StorageImpl* storage = held.storage_of(tracked);
    if (storage == nullptr || !is_plain(*storage)) return false;
    // Another thread that took the address again meanwhile would get one that does not last.
    if (tracked.stay == Stay::kAddressTaken && Visit::callers() > 1) return false;
    const adapter::Stream stream = current_stream();
    const repage_request request = adapter::request_for(static_cast<size_t>(tracked.bytes), stream, nullptr);
    void* block = room_.take(held, request, tracked.address, urge(true));
    if (block != nullptr) mover_.lend(held, tracked, *storage, block, stream.handle);
    return block != nullptr;
  }

  static Room::Urge urge(bool is_needed) {
    return is_needed && !adapter::requests->spill_ban.active() ? Room::Urge::kNeeded : Room::Urge::kAhead;
  }

  void fetch_for_call(Held& held, const Hold& hold, const Operator& op) {
    Tracked& tracked = *hold.tracked;
    const bool was_foreseen = tracked.twin != nullptr;
    const bool is_exile = tracked.errand && tracked.errand->fetch == Errand::kNever;
    if (is_exile && !hold.feeds_a_product) return;
    const bool is_one_pass = op.kind == Operator::Kind::kOnePass;
    const bool may_fetch = tracked.users == 1 && may_move(held, current_stream().handle);
    // Another stream may be writing to another part of a storage that stays, and a copy back would undo that.
    const bool may_lend = op.kind == Operator::Kind::kProduct && !hold.is_written && !was_foreseen;
    const bool is_here =
        may_fetch && (bring(held, tracked, urge(!is_one_pass)) || (may_lend && lend(held, tracked)));
    if (is_here && was_foreseen) return;
    (is_here ? mover_.traffic.late : mover_.traffic.unforeseen) += tracked.bytes;
    // Where the bus cannot keep up, the plan itself leaves a fetch until the last moment.
    const bool is_as_planned = is_here && tracked.errand && tracked.errand->fetch == coach_->route()->clock();
    const bool is_outside_the_step = is_one_pass && !Visit::current->is_in_plan;
    if (tracked.is_free_to_move() && !is_as_planned && !is_outside_the_step)
      coach_->note_surprise(tracked.bytes);
    has_lent_ |= tracked.borrower.has_value();
  }

  void let_go(Held& held, const Visit& visit, Hold& hold) {
    Tracked& tracked = *hold.tracked;
    const Operator::Kind kind = visit.op.kind;
    const bool is_last = --tracked.users == 0;
    tracked.last_used = coach_->now();
    if (hold.is_written) tracked.last_written = coach_->now() + 1;
    // Loading is a copy, or a write. An optimizer's pass is neither, although it writes.
    if (visit.computes_on_gpu && !visit.op.is_copy &&
        (!hold.is_written || hold.feeds_a_product || kind == Operator::Kind::kOnePass))
      tracked.has_been_computed_with = true;
    if (tracked.unproven) {
      tracked.unproven->fed_a_product |= (hold.feeds_a_product || hold.is_table) && visit.computes_on_gpu;
      tracked.unproven->calls = std::min(tracked.unproven->calls + (visit.computes_on_gpu ? 1 : 0), 2);
    }
    if (tracked.stay == Stay::kAddressTaken && !tracked.was_only_saved)
      tracked.was_only_saved = visit.op.is_copy && !visit.computes_on_gpu;
    c10::StorageImpl* storage = is_last ? held.storage_of(tracked) : nullptr;
    if (storage != nullptr && tracked.borrower) mover_.end_loan(held, tracked, *storage);
    // A library's operator may keep the address of a buffer that it makes, or of an input that it only
    // registers.
    const bool may_be_kept = hold.is_librarys || (kind == Operator::Kind::kForeign &&
                                                  (!hold.is_declared || !visit.computes_on_gpu));
    const bool is_unchanged =
        storage != nullptr && data_of(*storage).get() == tracked.address && is_plain(*storage);
    if (may_be_kept || (is_last && !is_unchanged)) mover_.pin(held, tracked, Stay::kAddressTaken);
    if (is_last && tracked.stay == Stay::kNone) set_tripwire(*storage);
  }

  void give(const TrackedPtr& tracked, std::optional<Errand> errand) {
    const int64_t clock = coach_->route()->clock();
    const bool was_travelling = tracked->errand && tracked->errand->fetch > clock;
    tracked->errand = errand;
    if (!errand || (errand->fetch <= clock && !tracked->on_host)) return;
    if (errand->fetch > clock && !adapter::requests->spill_ban.active()) room_.let_leave(tracked);
    if (!was_travelling) travellers_.push_back(tracked);
    next_fetch_ = std::min(next_fetch_, errand->fetch);
  }

  // For a new plan, or after a jump in the old one.
  void give_errands_afresh(Held& held) {
    std::vector<TrackedPtr> all = mover_.all();
    std::ranges::sort(all, {}, [](const TrackedPtr& it) { return it->id; });
    travellers_.clear();
    for (const TrackedPtr& it : all) {
      std::optional<Errand> errand = std::exchange(it->errand, {});
      if (!it->is_free_to_move()) continue;
      if (const auto lasting = coach_->route()->errand_of(it->id)) errand = lasting;
      if (!it->on_host && it->users == 0 && coach_->route()->keeps_at_home(it->id))
        mover_.discard_twin(held, *it);
      give(it, errand);
    }
  }

  // Returns whether there is a new plan.
  bool review(Held& held) {
    roster_.vet();
    if (coach_->route() == nullptr && coach_->now() >= next_look_) look_for_pins_that_may_pass();
    if (coach_->ends_a_step()) close_step(held);
    coach_->note_freedom(roster_.take_approved_bytes());
    if (std::exchange(has_lent_, false)) coach_->note_need();
    const int64_t budget = room_.measure();
    const Coach::Verdict verdict = coach_->review(budget);
    if (verdict == Coach::Verdict::kStop) wants_to_stop = true;
    if (coach_->route() == nullptr || verdict == Coach::Verdict::kPlan) room_.set_budget(budget);
    if (verdict != Coach::Verdict::kPlan) return false;

    if (coach_->route() == nullptr) at_last_step_ = mover_.traffic;  // the learning was no step
    std::vector<Survivor> survivors;
    for (const TrackedPtr& it : mover_.all()) {
      survivors.push_back({it->id, it->bytes, it->born,
                           it->is_free_to_move() && mover_.is_in_no_graph(held, *it),
                           it->on_host || it->twin != nullptr, it->last_written});
      it->errand.reset();
    }
    std::ranges::sort(survivors, {}, &Survivor::id);
    coach_->plan({budget, Speeds::kBus}, survivors);
    next_fetch_ = Errand::kNever;
    ++figures_.plans;
    return true;
  }

  // With nothing that may move, the first step would crawl until its end.
  void look_for_pins_that_may_pass() {
    next_look_ = coach_->now() + kCallsOnAStream;
    const auto is_wanted = [](const TrackedPtr& it) {
      return Roster::may_start_over(*it) && it->has_been_computed_with;
    };
    if (std::ranges::none_of(mover_.all(), is_wanted)) return;
    wants_survey = true;
    next_look_ = 2 * next_look_;
  }

  void close_step(Held& held) {
    Stays stays = std::exchange(stays_of_the_dead_, {});
    bool is_unsure = false;
    for (const TrackedPtr& it : mover_.all()) {
      roster_.count_stays(held, *it, stays);
      is_unsure |= Roster::note_end_of_step(*it);
    }
    if (is_unsure) wants_survey = true;
    const Traffic now = mover_.traffic, before = std::exchange(at_last_step_, now);
    const Traffic step{now.to_host - before.to_host, now.to_card - before.to_card, now.late - before.late,
                       now.unforeseen - before.unforeseen};
    step_began_ = coach_->now();
    if (step.to_host + step.to_card + step.unforeseen == 0 && mover_.bytes_away() == 0) return;
    figures_.step = step;
    figures_.paged = coach_->paged();
    figures_.stays = stays;
  }

  std::mutex mutex_;
  std::optional<Coach> coach_;
  Mover mover_{device};
  Roster roster_{device, mover_};
  Room room_{device, mover_, roster_, coach_};
  std::vector<TrackedPtr> travellers_;  // those that may have to be fetched
  int64_t next_fetch_ = Errand::kNever;
  int64_t demand_ = 0;  // the most since the last call ended
  size_t next_look_ = 0;
  bool has_lent_ = false;

  Figures figures_;
  Traffic at_last_step_;
  size_t step_began_ = 0;
  Stays stays_of_the_dead_{};
};

}  // namespace repage::paging
